"""Exporting a module as a simplified ONNX graph that the Nano can build."""

import io
import warnings

import onnx
import onnxsim
import torch

from export.lint import IR_VERSION, OPSET, lint_model
from runtime.errors import UserError


def export_module(
    module: torch.nn.Module, inputs: dict[str, tuple[int, ...]], outputs: list[str]
) -> onnx.ModelProto:
    """Trace a module on inputs of the given names and shapes, simplify the graph and lint it."""
    generator = torch.Generator().manual_seed(0)
    examples = tuple(torch.rand(shape, generator=generator) for shape in inputs.values())
    file = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            # The newer exporter writes opset 18 whatever it is asked for.
            torch.onnx.export(
                module,
                examples,
                file,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=outputs,
                opset_version=OPSET,
                dynamo=False,
            )
    except RuntimeError as error:
        reason = str(error).splitlines()[0].split(". ")[0]
        raise UserError(f"the network cannot be exported ({reason}): replace that operator") from error
    model, _ = onnxsim.simplify(onnx.load_from_string(file.getvalue()))
    model.ir_version = IR_VERSION
    # Without the exporter's version, the same network gives the same bytes and so the same engines.
    model.producer_version = ""
    violations = lint_model(model)
    unused_inputs = set(inputs) - {value.name for value in model.graph.input}
    violations += [f"it never reads {name}" for name in sorted(unused_inputs)]
    if violations:
        raise UserError(f"a Nano could not build this network, so change it: {'; '.join(violations[:3])}")
    return model
