"""ONNX graphs with explicit precision, for ONNX Runtime and for strongly typed TensorRT."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import runtime  # noqa: F401  # Disables telemetry, which ONNX Runtime configures at import.

# isort: split
import numpy as np
import onnx
from onnxruntime.quantization import CalibrationMethod, QuantType
from onnxruntime.quantization.calibrate import TensorsData
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer

from calibration.ranges import list_quantized_nodes
from calibration.reference import Ranges
from runtime.bundle import Graph

# TensorRT takes only zero points of 0 and float biases, and fuses best when convolutions' inputs alone are
# quantized.
TENSORRT_OPTIONS = {
    "ActivationSymmetric": True,
    "QuantizeBias": False,
    "AddQDQPairToWeight": True,
    "OpTypesToExcludeOutputQuantization": ["Conv"],
}


def convert_to_fp16(graph: Graph) -> bytes:
    """Return ``graph`` in FP16, except for its inputs, outputs and sensitive nodes."""
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(graph.path))
    model.disable_shape_inference()
    with _suppress_warnings():
        # Unlike the bare converter, this leaves no round trip through FP16 between two sensitive nodes.
        model.convert_float_to_float16(
            use_symbolic_shape_infer=False, keep_io_types=True, node_block_list=graph.sensitive["fp16"]
        )
    model.topological_sort(is_deterministic=True)
    return model.model.SerializeToString()


def quantize_to_qdq(graph: Graph, ranges: Ranges, backend: str, skip_early_layers: bool = False) -> bytes:
    """Return ``graph`` with INT8 convolutions. Sensitive nodes and other operators stay in float.

    Args:
        graph: The float graph.
        ranges: The ranges of its tensors.
        backend: ``tensorrt`` or ``onnxruntime``, which need different Q/DQ layouts.
        skip_early_layers: Whether the first half of the network, whose errors grow most, stays in float.
    """
    model = onnx.load(graph.path)
    excluded = list(graph.sensitive["int8"])
    if skip_early_layers:
        excluded += _list_early_nodes(model)
    is_cpu = backend == "onnxruntime"
    tensor_ranges = {
        name: (np.array(low, np.float32), np.array(high, np.float32)) for name, (low, high) in ranges.items()
    }
    with _suppress_warnings():
        quantizer = QDQQuantizer(
            onnx.shape_inference.infer_shapes(model),
            per_channel=True,
            # Without VNNI, x86 sums pairs of 8-bit products in 16 bits; 7-bit weights cannot overflow that.
            reduce_range=is_cpu,
            weight_qType=QuantType.QInt8,
            activation_qType=QuantType.QUInt8 if is_cpu else QuantType.QInt8,
            tensors_range=TensorsData(CalibrationMethod.MinMax, tensor_ranges),
            nodes_to_quantize=[node.name for node in list_quantized_nodes(model, excluded)],
            nodes_to_exclude=excluded,
            op_types_to_quantize=["Conv", "Relu", "Add"] if is_cpu else ["Conv"],
            extra_options={} if is_cpu else TENSORRT_OPTIONS,
        )
        quantizer.quantize_model()
    quantizer.model.topological_sort()
    return quantizer.model.model.SerializeToString()


def _list_early_nodes(model: onnx.ModelProto) -> list[str]:
    """Return the nodes whose depth, counted in convolutions, is at most half the maximum."""
    depths: dict[str, int] = {}
    for node in model.graph.node:
        depth = max((depths.get(name, 0) for name in node.input), default=0) + (node.op_type == "Conv")
        depths |= dict.fromkeys(node.output, depth)
    half_depth = max(depths.values()) / 2
    return [node.name for node in model.graph.node if depths[node.output[0]] <= half_depth]


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Suppress the converters' per-tensor warnings; verification checks the result."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
