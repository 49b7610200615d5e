"""The shipped bundles, against the shipped weights and in each precision."""

import hashlib

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from calibration.ranges import compute_activations, list_quantized_nodes, list_quantized_tensors
from calibration.reference import load_ranges, load_reference, predict_reference
from calibration.samples import read_tensors, to_graph_inputs
from engines.build import build
from engines.onnx_precision import convert_to_fp16, quantize_to_qdq
from export.bundle import find_sensitive_nodes, hash_weights
from export.lint import lint_model
from export.parity import check_parity
from models import serialization
from models.torch_backend import TorchBackend
from runtime.backends.factory import open_backend
from runtime.bundle import IMAGE, load_bundle

STALE = "the bundle is stale: run `make onnx`"


@pytest.fixture(params=sorted(path.stem for path in serialization.SHIPPED.glob("*.safetensors")))
def bundle(request):
    return load_bundle(request.param)


def test_int8_from_the_shipped_ranges_passes_verification(bundle):
    assert build(bundle, "int8", backend="onnxruntime") == "int8"


def test_bundle_matches_the_weights(bundle):
    network, reference = (
        serialization.load_network(serialization.get_shipped_weights(bundle.model)),
        load_reference(bundle.directory),
    )
    assert (bundle.weights_sha256, bundle.tracking) == (hash_weights(network), network.tracking), STALE
    for graph in bundle.graphs.values():
        assert graph.sensitive == find_sensitive_nodes(network, onnx.load(graph.path)), STALE
    torch_backend = TorchBackend(network)
    np.testing.assert_allclose(
        list(predict_reference(torch_backend, reference)), reference["prediction"], atol=1e-3, err_msg=STALE
    )
    with open_backend(bundle, "onnxruntime") as exported:
        check_parity(bundle, exported, torch_backend, reference)


def test_graphs_match_their_hashes_and_pass_the_linter(bundle):
    for graph in bundle.graphs.values():
        assert hashlib.sha256(graph.path.read_bytes()).hexdigest() == graph.sha256
        assert not lint_model(onnx.load(graph.path))
    search = bundle.graphs["search"]
    assert sorted(load_ranges(bundle.directory)) == list_quantized_tensors(
        onnx.load(search.path), search.sensitive["int8"]
    )


def test_another_template_gives_another_prediction(bundle):
    reference = load_reference(bundle.directory)
    with open_backend(bundle, "onnxruntime") as backend:
        predictions = [
            next(predict_reference(backend, {name: rows[[start, 1]] for name, rows in reference.items()}))
            for start in np.flatnonzero(reference["learn"])[:2]
        ]
    assert not np.allclose(*predictions, atol=1e-5)


@pytest.mark.parametrize("pixels", [(0,), (255,), (0, 0, 255), (255, 0, 0, 255, 255, 0, 0)])
def test_extreme_frames_stay_within_fp16(bundle, pixels):
    frames = {name: rows[:2] for name, rows in load_reference(bundle.directory).items()}
    for name, tensor in bundle.tensors.items():
        if tensor.kind == IMAGE:
            frames[name] = np.resize(np.uint8(pixels), frames[name].shape)
    with open_backend(bundle, "onnxruntime") as backend:
        next(predict_reference(backend, frames))
        for graph in bundle.graphs.values():
            model = onnx.load(graph.path)
            nodes = [node for node in model.graph.node if node.name not in graph.sensitive["fp16"]]
            nodes = [node for node in nodes if node.op_type != "Constant"]
            feed = to_graph_inputs(read_tensors(backend, graph.inputs), bundle.tensors)
            values = next(compute_activations(model, [node.output[0] for node in nodes], [feed]))
            for node in nodes:
                # TensorRT holds the sum of squares of a norm before it takes the root.
                power = 2 if node.op_type == "ReduceL2" else 1
                assert np.abs(values[node.output[0]]).max() ** power < 65504, node.name


@pytest.mark.parametrize("skip_early_layers", [False, True])
def test_qdq_for_tensorrt_has_float_biases_and_zero_points_of_zero(bundle, skip_early_layers):
    graph = bundle.graphs["search"]
    model = onnx.load_from_string(
        quantize_to_qdq(graph, load_ranges(bundle.directory), "tensorrt", skip_early_layers)
    )
    assert not lint_model(model)
    constants = {value.name: numpy_helper.to_array(value) for value in model.graph.initializer}
    producers = {output: node for node in model.graph.node for output in node.output}
    quantized = []
    for node in model.graph.node:
        if node.op_type.endswith("uantizeLinear"):
            scale, zero = (constants[name] for name in node.input[1:])
            assert (scale > 0).all() and zero.dtype == np.int8 and not zero.any()
        elif (
            len(node.input) > 1 and getattr(producers.get(node.input[1]), "op_type", "") == "DequantizeLinear"
        ):
            quantized.append(node)
    convolutions = [node for node in quantized if node.op_type == "Conv"]
    assert convolutions and all(
        constants[name].dtype == np.float32 for c in convolutions for name in c.input[2:]
    )
    assert not {node.name for node in convolutions} & set(graph.sensitive["int8"])
    assert not {node.op_type for node in quantized} & {"MatMul", "Softmax"}
    allowed = [
        node
        for node in list_quantized_nodes(onnx.load(graph.path), graph.sensitive["int8"])
        if node.op_type == "Conv"
    ]
    assert skip_early_layers == (len(convolutions) < len(allowed))


def test_rewritten_graphs_keep_ir_7_and_float32_inputs_and_outputs(bundle):
    graph = bundle.graphs["search"]
    for data in (
        convert_to_fp16(graph),
        quantize_to_qdq(graph, load_ranges(bundle.directory), "onnxruntime"),
    ):
        model = onnx.load_from_string(data)
        onnx.checker.check_model(model)
        assert not lint_model(model)


def test_search_graph_stays_within_its_node_budget(bundle, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(bundle.graphs["search"].path, options)
    operators = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    assert len(operators) - operators.count("Reshape") <= {"dusiamie": 70, "ddfnet-lite": 260}[bundle.model]
