"""A bundle's reference frames and default INT8 ranges."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Dict, Iterator, List, Tuple

import numpy as np

from runtime.backends.base import Backend
from runtime.bundle import IMAGE, INPUT, RANGES_FILE, Tensor
from runtime.errors import UserError

REFERENCE_FILE = "reference.npz"

# One row per frame for each tensor that the host fills; ``learn`` marks the frames that set a template;
# ``prediction`` is PyTorch's output on each of the others.
Reference = Dict[str, np.ndarray]
# The lowest and highest value to represent, for the tensors around the search graph's convolutions.
Ranges = Dict[str, List[float]]


def list_host_inputs(tensors: Dict[str, Tensor]) -> List[str]:
    """Return the names of the ``tensors`` that the host fills."""
    return [name for name, tensor in tensors.items() if tensor.kind in (IMAGE, INPUT)]


def run_reference(backend: Backend, reference: Reference) -> Iterator[Tuple[int, str]]:
    """Run reference frames through both graphs, and yield the frame index and graph name after each run."""
    for frame, is_template in enumerate(reference["learn"]):
        for name in list_host_inputs(backend.tensors):
            np.copyto(backend.arrays[name], reference[name][frame])
        backend.run("search")
        yield frame, "search"
        if is_template:
            backend.copy("features", "first")
            backend.copy("features", "recent")
            backend.run("template")
            yield frame, "template"


def predict_reference(backend: Backend, reference: Reference) -> Iterator[np.ndarray]:
    """Run reference frames through both graphs, and yield the prediction of each tracked frame."""
    for frame, _ in run_reference(backend, reference):
        if not reference["learn"][frame]:
            yield backend.arrays["prediction"][0].copy()


def load_reference(directory: Path) -> Reference:
    """Load the reference frames of the bundle in ``directory``."""
    try:
        with np.load(str(directory / REFERENCE_FILE)) as archive:
            return dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise make_corrupt_file_error(directory / REFERENCE_FILE) from error


def load_ranges(directory: Path) -> Ranges:
    """Load the default INT8 ranges of the bundle in ``directory``."""
    try:
        return json.loads((directory / RANGES_FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise make_corrupt_file_error(directory / RANGES_FILE) from error


def make_corrupt_file_error(path: Path) -> UserError:
    """Return the error for the unusable bundle file ``path``."""
    return UserError(f"{path} is missing or damaged: copy the bundle again, or export it on a workstation")
