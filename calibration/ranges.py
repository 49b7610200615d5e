"""INT8 ranges, by ONNX Runtime's entropy calibration."""

import contextlib
import io
from collections.abc import Iterable, Iterator

import runtime  # noqa: F401  # Disables telemetry, which ONNX Runtime configures at import.

# isort: split
import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization.calibrate import HistogramCollector
from tqdm import tqdm

from calibration.reference import Ranges
from calibration.samples import Sample, to_graph_inputs
from runtime.bundle import Bundle

_HISTOGRAM_BINS = 512
_QUANTIZED_BINS = 128
# Values sampled from each tensor of each sample, which bounds the memory for any network.
_VALUES_PER_SAMPLE = 4096


def list_quantized_nodes(model: onnx.ModelProto, sensitive: Iterable[str]) -> list[onnx.NodeProto]:
    """Return the convolutions not in ``sensitive``, and the activations and skip connections after them."""
    excluded = set(sensitive)
    nodes: list[onnx.NodeProto] = []
    quantized_outputs: set[str] = set()
    for node in model.graph.node:
        follows_quantized = node.op_type in ("Relu", "Add") and quantized_outputs.issuperset(node.input)
        if node.name not in excluded and (node.op_type == "Conv" or follows_quantized):
            nodes.append(node)
            quantized_outputs.update(node.output)
    return nodes


def list_quantized_tensors(model: onnx.ModelProto, sensitive: Iterable[str]) -> list[str]:
    """Return the tensors that need an INT8 range."""
    nodes = list_quantized_nodes(model, sensitive)
    return sorted({name for node in nodes for name in (node.input[0], node.output[0])})


def compute_activations(
    model: onnx.ModelProto, names: list[str], feeds: Iterable[Sample]
) -> Iterator[Sample]:
    """Yield the intermediate tensors ``names`` of ``model`` for each of ``feeds``."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(probe.SerializeToString(), options, ["CPUExecutionProvider"])
    for feed in feeds:
        yield dict(zip(names, session.run(names, feed)))


def measure_ranges(bundle: Bundle, samples: list[Sample]) -> Ranges:
    """Return the ranges that minimize the information loss of the activations on ``samples``."""
    graph = bundle.graphs["search"]
    model = onnx.load(graph.path)
    names = list_quantized_tensors(model, graph.sensitive["int8"])
    random = np.random.default_rng(0)
    sampled_values: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for tensors in compute_activations(
        model, names, (to_graph_inputs(sample, bundle.tensors) for sample in samples)
    ):
        for name, values in tensors.items():
            sampled_values[name] += [
                random.choice(values.ravel(), _VALUES_PER_SAMPLE),
                np.array([values.min(), values.max()]),
            ]
    progress = tqdm(names, "calibrating", unit="tensor", leave=False, disable=None)
    return {name: _compute_entropy_range(np.concatenate(sampled_values[name])) for name in progress}


def _compute_entropy_range(values: np.ndarray) -> list[float]:
    # Zero is exact at any scale, and a ReLU's spike of zeros would lower the threshold.
    values = values[values != 0]
    if not values.size:
        return [0.0, 1.0]
    collector = HistogramCollector("entropy", False, _HISTOGRAM_BINS, _QUANTIZED_BINS, None, None)
    with contextlib.redirect_stdout(io.StringIO()):
        collector.collect({"": values})
        low, high = collector.compute_collection_result()[""][:2]
    return [float(f"{min(low, 0):.5g}"), float(f"{max(high, 0):.5g}")]
