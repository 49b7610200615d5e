"""A bundle: the directory of ONNX graphs and metadata that export writes and the runtime loads."""

import json
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Tuple

from runtime.errors import UserError, check_format_version
from runtime.settings import migrate_settings

FORMAT = 2
DEFAULT_MODEL = "dusiamie"
SHIPPED = Path(__file__).parent / "bundles"
RANGES_FILE = "ranges.json"

IMAGE = "image"  # The host writes uint8 height x width x channels; the graph reads float32 NCHW, 0 to 255.
INPUT = "input"  # The host writes float32.
OUTPUT = "output"  # The host reads float32 after each run.
RESIDENT = "resident"  # Passes from graph to graph without leaving the device.

# The labels that format 1 implied for a ``gates`` output.
_FORMAT_1_GATE_LABELS = [
    ["layer 1", "layer 2", "layer 3"],
    ["TC", "EI", "SA", "OCC", "LR", "GEN"],
    [
        "visible spatial",
        "visible channel",
        "thermal spatial",
        "thermal channel",
        "SFU visible",
        "SFU thermal",
    ],
]


class Tensor(NamedTuple):
    """A named buffer. Graphs that use the same name share it."""

    shape: Tuple[int, ...]
    kind: str

    @property
    def host_shape(self) -> Tuple[int, ...]:
        """The shape of the array that the host fills or reads."""
        return (*self.shape[2:], self.shape[1]) if self.kind == IMAGE else self.shape


class Graph(NamedTuple):
    """One ONNX file. ``sensitive`` maps a precision to the nodes that need a higher one."""

    path: Path
    sha256: str
    inputs: List[str]
    outputs: List[str]
    sensitive: Dict[str, List[str]]


class Bundle(NamedTuple):
    """A parsed manifest. ``diagnostic_labels`` names the entries along each axis of a diagnostic output."""

    directory: Path
    model: str
    weights_sha256: str
    graphs: Dict[str, Graph]
    tensors: Dict[str, Tensor]
    tracking: Dict[str, Any]
    diagnostic_labels: Dict[str, List[List[str]]]


def load_bundle(model: str) -> Bundle:
    """Load ``model``, which is a shipped model's name or a bundle directory."""
    shipped = sorted(path.parent.name for path in SHIPPED.glob("*/manifest.json"))
    directory = SHIPPED / model if model in shipped else Path(model)
    path = directory / "manifest.json"
    if not path.is_file():
        if model == "ddfnet":
            raise UserError(
                "ddfnet has no shipped weights: train or import them (docs/ddfnet.md), "
                "run `make onnx WEIGHTS=FILE`, and name the bundle directory that it writes"
            )
        raise UserError(
            f"no model {model!r}: name {', '.join(shipped)} or a directory that `make onnx` wrote"
        )
    try:
        manifest = json.loads(path.read_bytes())
        check_format_version(directory, manifest["format"], FORMAT)
        if manifest["format"] == 1:
            _migrate_manifest(manifest)
        graphs = {
            name: Graph(directory / f"{name}.onnx", g["sha256"], g["inputs"], g["outputs"], g["sensitive"])
            for name, g in manifest["graphs"].items()
        }
        tensors = {name: Tensor(tuple(t["shape"]), t["kind"]) for name, t in manifest["tensors"].items()}
        metadata = manifest["tracking"], manifest["diagnostic_labels"]
        return Bundle(directory, manifest["model"], manifest["weights_sha256"], graphs, tensors, *metadata)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is damaged ({error!r}): copy it again, or run `make onnx` on a workstation"
        ) from error


def _migrate_manifest(manifest: Dict[str, Any]) -> None:
    """Upgrade a format-1 ``manifest`` in place."""
    manifest["tracking"] = migrate_settings(manifest["tracking"])
    manifest["diagnostic_labels"] = {"gates": _FORMAT_1_GATE_LABELS} if "gates" in manifest["tensors"] else {}
