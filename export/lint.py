"""Checks for graphs that TensorRT 8.0 and 8.2, the Nano's versions, reject or parse incorrectly."""

from collections.abc import Iterator
from itertools import zip_longest

import onnx
from onnx import TensorProto

OPSET = 13
IR_VERSION = 7

# Operators that the 8.2 parser imports, without those whose shapes or control flow depend on the data, which
# a CUDA graph cannot replay, and without those that 8.0 lacks.
OPERATORS = frozenset(
    """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Clip
    Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace DequantizeLinear Div Elu
    Equal Erf Exp Expand Flatten Floor Gather GatherElements Gemm GlobalAveragePool GlobalMaxPool Greater
    GreaterOrEqual HardSigmoid Identity LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization MatMul Max
    MaxPool Mean Min Mul Neg Not Or PRelu Pad Pow QuantizeLinear Range Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu
    Reshape Resize Selu Shape Sigmoid Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt
    Squeeze Sub Sum Tan Tanh Tile TopK Transpose Unsqueeze Where
    """.split()  # noqa: SIM905
)
ADVICE = {
    "InstanceNormalization": "needs a cuDNN plugin; write the norm with means",
    "Einsum": "is not in TensorRT 8.0; write it as MatMul",
}
# The positions of inputs that must be constants.
CONSTANT_INPUTS = {
    "Conv": (1, 2),
    "ConvTranspose": (1, 2),
    "Pad": (1, 2),
    "Resize": (2,),
    "Slice": (3,),
    "Squeeze": (1,),
    "Unsqueeze": (1,),
    "TopK": (1,),
}
# The positions of inputs that cannot be bool.
NUMERIC_INPUTS = {"Gather": (0,), "Where": (1, 2), "Resize": (0,)}
# Attributes, and the only values of them that work.
ATTRIBUTE_VALUES = {
    ("Pad", "mode"): (b"constant",),
    ("Resize", "mode"): (b"nearest", b"linear"),
    ("TopK", "largest"): (1,),
}
MAX_RANK = 4
ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow")


def lint_model(model: onnx.ModelProto) -> list[str]:
    """Return every reason why the Nano could not build ``model``. Each names its node."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    opsets = {entry.domain or "ai.onnx": entry.version for entry in model.opset_import}
    violations = []
    if (opsets.get("ai.onnx"), model.ir_version) != (OPSET, IR_VERSION):
        violations.append(
            f"it is opset {opsets.get('ai.onnx')}, IR {model.ir_version}, not {OPSET}, {IR_VERSION}"
        )
    for value in [*graph.input, *graph.output]:
        tensor = value.type.tensor_type
        if tensor.elem_type != TensorProto.FLOAT or not all(side.dim_value for side in tensor.shape.dim):
            violations.append(f"{value.name} is not float32 of a fixed shape")
    types = {value.name: value.type.tensor_type.elem_type for value in [*graph.input, *graph.value_info]}
    types |= {value.name: value.data_type for value in graph.initializer}
    constants = {value.name for value in graph.initializer}
    for node in graph.node:
        is_quantizer = node.op_type in ("QuantizeLinear", "DequantizeLinear")
        if node.op_type == "Constant" or (is_quantizer and node.input[0] in constants):
            constants.update(node.output)
    shapes = {
        value.name: [side.dim_value for side in value.type.tensor_type.shape.dim]
        for value in [*graph.input, *graph.value_info, *graph.output]
    }
    shapes |= {value.name: list(value.dims) for value in graph.initializer}
    sliced = {name for node in graph.node if node.op_type in ("Slice", "Split") for name in node.output}
    concatenated = {name for node in graph.node if node.op_type == "Concat" for name in node.input}
    for node in graph.node:
        reasons = [*_check_parser_support(node, constants, types), *_check_shapes(node, shapes)]
        # TensorRT runs this as a Scale layer on a strided view, whose kernel was fixed only in 8.2.5.
        if node.op_type in ARITHMETIC and constants.intersection(node.input):
            if sliced.intersection(node.input):
                reasons.append("has a constant operand directly after a slice; move it before the slice")
            elif node.output[0] in concatenated:
                reasons.append("has a constant operand directly before a Concat; move it after the Concat")
        violations += [f"{node.op_type} node {node.name} {reason}" for reason in reasons]
    return violations


def _check_shapes(node: onnx.NodeProto, shapes: dict[str, list[int]]) -> Iterator[str]:
    """Yield the shapes that TensorRT 8.2 is not known to build without cuBLAS."""
    rank = max(len(shapes.get(name, ())) for name in node.output)
    if rank > MAX_RANK:
        yield f"outputs a tensor of rank {rank}; fold axes to reach rank {MAX_RANK}"
    if node.op_type == "MatMul":
        left, right = (shapes.get(name, [])[:-2] for name in node.input)
        if any(a != b for a, b in zip_longest(left[::-1], right[::-1], fillvalue=1)):
            yield f"broadcasts the batch axes {left} and {right}; fold them into one axis of equal size"


def _check_parser_support(node: onnx.NodeProto, constants: set[str], types: dict[str, int]) -> Iterator[str]:
    if node.op_type not in OPERATORS or node.domain not in ("", "ai.onnx"):
        yield ADVICE.get(node.op_type, "is not an operator that TensorRT 8.0 and 8.2 can run here")
    if node.op_type == "Gemm" and not any(node.input[2:]):
        yield "has no bias, which the 8.0 and 8.2 parsers mishandle; write it as MatMul"
    for position, name in enumerate(node.input):
        if name and position in CONSTANT_INPUTS.get(node.op_type, ()) and name not in constants:
            yield f"takes {name} at run time, but it must be a constant"
        if position in NUMERIC_INPUTS.get(node.op_type, ()) and types.get(name) == TensorProto.BOOL:
            yield f"takes the bool tensor {name}; cast it to float"
    for attribute in node.attribute:
        value = onnx.helper.get_attribute_value(attribute)
        if value not in ATTRIBUTE_VALUES.get((node.op_type, attribute.name), (value,)):
            yield f"cannot have {attribute.name}={value!r}; write it with slices or other operators"
        if (node.op_type, attribute.name, value) == ("Cast", "to", TensorProto.UINT8):
            yield "casts to uint8"
