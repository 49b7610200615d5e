import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn
from torch.nn import functional as F

from export.lint import lint_model
from export.onnx_export import export_module
from runtime.errors import UserError

SHAPES = {"x": (1, 2, 5, 5), "z": (2, 1, 3, 3)}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def parse_graph(body, opset=13, ir=7, shape="2"):
    header = f'<ir_version: {ir}, opset_import: ["" : {opset}]>'
    return onnx.parser.parse_model(f"{header} g (float[{shape}] x) => (float[{shape}] y) {{ {body} }}")


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x, z: F.conv2d(x, z, groups=2), "Conv node /Conv takes z at run time"),
        (lambda x, z: F.pad(x, (1, 1, 1, 1), "reflect") * z.sum(), "Pad node .* mode=b'reflect'"),
        (lambda x, z: F.interpolate(x, scale_factor=2, mode="bicubic") * z.sum(), "Resize node .*cubic"),
        (lambda x, z: x.topk(2, largest=False)[0] * z.sum(), "largest=0"),
        (lambda x, z: x[x > z.mean()], "fixed shape"),
        (lambda x, z: x + 1, "never reads z"),
        (lambda x, z: (x[..., None] * z.sum()).sum(2), "rank 5"),
        (lambda x, z: z @ x[..., :3, :], r"broadcasts the batch axes \[2, 1\] and \[1, 2\]"),
        (lambda x, z: (x[:, :1] * 3).relu() * z.sum(), "constant operand directly after a slice"),
        (lambda x, z: torch.cat([x + 3, x], 1) * z.sum(), "constant operand directly before a Concat"),
    ],
)
def test_unsupported_construct_is_reported(function, message):
    with pytest.raises(UserError, match=message):
        export_module(Function(function), SHAPES, ["y"])


def test_hardswish_is_rewritten_with_equal_output():
    model = export_module(nn.Hardswish(), {"x": (9,)}, ["y"])
    x = torch.linspace(-4, 4, 9)
    assert {node.op_type for node in model.graph.node} == {"HardSigmoid", "Mul"}
    assert ReferenceEvaluator(model).run(None, {"x": x.numpy()})[0] == pytest.approx(F.hardswish(x), abs=1e-6)


@pytest.mark.parametrize(
    "model, message",
    [
        (parse_graph("y = Relu(x)", opset=18), "opset 18"),
        (parse_graph("y = Relu(x)", ir=10), "IR 10"),
        (parse_graph("y = Relu(x)", shape="N"), "x is not float32 of a fixed shape"),
        (parse_graph("y = HardSwish(x)"), "HardSwish"),
        (parse_graph("y = Gemm(x, x)", shape="2,2"), "has no bias"),
        (parse_graph("b = Cast<to=2>(x) y = Cast<to=1>(b)"), "uint8"),
        (
            parse_graph(
                "i = Constant<value=int64[2] {1, 0}>() b = Less(x, x) c = Gather(b, i) y = Cast<to=1>(c)"
            ),
            "takes the bool tensor b",
        ),
    ],
    ids=["opset", "ir", "dynamic", "operator", "gemm", "uint8", "bool gather"],
)
def test_violations_in_an_onnx_file_are_reported(model, message):
    assert message in lint_model(model)[0]
