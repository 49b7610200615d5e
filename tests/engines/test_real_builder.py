"""TensorRT-RTX's real parser and builder, which need no GPU, on every shipped graph."""

import pytest

from calibration.reference import load_ranges
from engines.builder import BuilderOptions, build_engine
from runtime.backends.tensorrt_compat import TensorRT
from runtime.bundle import SHIPPED, load_bundle
from runtime.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
API = TensorRT(pytest.importorskip("tensorrt_rtx_bindings"))
VARIANTS = [
    ("template", "fp32"),
    ("template", "fp16"),
    ("search", "fp32"),
    ("search", "fp16"),
    ("search", "int8"),
]


@pytest.mark.parametrize("model", sorted(path.parent.name for path in SHIPPED.glob("*/manifest.json")))
@pytest.mark.parametrize("name, precision", VARIANTS)
def test_builder_accepts_the_graph(model, name, precision, tmp_path):
    from engines.onnx_precision import convert_to_fp16, quantize_to_qdq

    bundle = load_bundle(model)
    graph = bundle.graphs[name]
    data = {
        "fp32": graph.path.read_bytes,
        "fp16": lambda: convert_to_fp16(graph),
        "int8": lambda: quantize_to_qdq(graph, load_ranges(bundle.directory), "tensorrt"),
    }[precision]()
    engine = build_engine(API, name, data, precision, tmp_path / "timings")
    assert all(tensor.encode() in engine for tensor in graph.inputs + graph.outputs)


def test_builder_accepts_disabled_timing_cache(tmp_path):
    graph = load_bundle("dusiamie").graphs["template"]
    options = BuilderOptions(timing_cache=False)
    engine = build_engine(
        API, "template", graph.path.read_bytes(), "fp32", tmp_path / "timings", options=options
    )
    assert graph.outputs[0].encode() in engine and not (tmp_path / "timings").exists()


def test_parser_error_gives_a_one_line_error(tmp_path):
    with pytest.raises(UserError, match="^TensorRT cannot parse the search graph "):
        build_engine(API, "search", b"not a graph", "fp32", tmp_path / "timings")
