"""Preparing a case's bundle and engines. This runs in subprocesses, to keep the parent's memory small."""

import hashlib
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Dict

from runtime.backends.factory import find_engines
from runtime.bundle import DEFAULT_MODEL, SHIPPED, load_bundle
from runtime.errors import UserError
from runtime.utils.files import get_cache_directory
from runtime.utils.log import logger

MODELS = (DEFAULT_MODEL, "ddfnet-lite", "ddfnet")
NO_TORCH = "PyTorch is not installed: on a workstation, run `make setup`"
_SOURCES = Path(__file__).resolve().parents[2] / "models"


def prepare_model(model: str) -> Dict[str, Any]:
    """Return the ``name``, ``bundle`` and ``weights`` of a model's name, bundle or weight file.

    A model that ships no weights gets seeded ``random`` ones.
    """
    if model.endswith(".safetensors"):
        if not Path(model).is_file():
            raise UserError(f"no weight file {model}: name one that `make train` wrote")
        bundle = _export_once(Path(model), _get_cache_path("weights", Path(model).read_bytes()))
        return {"name": model, "bundle": bundle, "weights": model, "random": False}
    if model not in MODELS or (SHIPPED / model).is_dir():
        weights = _SOURCES / "weights" / f"{model}.safetensors"
        weights_path = str(weights) if model in MODELS and weights.is_file() else None
        bundle = str(load_bundle(model).directory)
        return {"name": model, "bundle": bundle, "weights": weights_path, "random": False}
    directory = _get_cache_path(model, b"".join(path.read_bytes() for path in sorted(_SOURCES.rglob("*.py"))))
    weights = directory / "random.safetensors"
    if not weights.is_file():
        if not find_spec("torch"):
            raise UserError(f"it ships no weights, and {NO_TORCH}")
        import torch

        from models.serialization import build_network, save_network

        torch.manual_seed(0)
        save_network(build_network(model), weights)
    bundle = _export_once(weights, directory)
    return {"name": f"{model} (random weights)", "bundle": bundle, "weights": str(weights), "random": True}


def prepare_engine(bundle: str, backend: str, precision: str) -> int:
    """Build missing engines without changing the default ones, and return their size in bytes."""
    from engines.build import build

    model = load_bundle(bundle)
    try:
        engines = find_engines(model, backend, precision)
    except UserError:
        build(model, precision, backend=backend, make_default=False)
        engines = find_engines(model, backend, precision)
    if engines.precision != precision:
        raise UserError(
            f"this processor has no {precision} arithmetic, or that build failed: see `make doctor`"
        )
    return sum(path.stat().st_size for path in engines.files.values())


def _get_cache_path(name: str, content: bytes) -> Path:
    return get_cache_directory() / "bench" / f"{name}-{hashlib.sha256(content).hexdigest()[:16]}"


def _export_once(weights: Path, directory: Path) -> str:
    bundle = directory / "bundle"
    if not (bundle / "manifest.json").is_file():
        if not all(map(find_spec, ("torch", "onnxsim"))):
            raise UserError(NO_TORCH)
        from export.bundle import export_bundle
        from models.serialization import load_network

        logger.info(f"exporting {weights}, once")
        export_bundle(load_network(weights), bundle)
    return str(bundle)
