"""Building networks by name, and storing them in safetensors files with their settings."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch

from models.base import Network
from models.ddfnet import SIZES, DDFNet
from models.dusiamie import DuSiamIE
from models.migration import migrate_state
from runtime.errors import UserError, check_format_version
from runtime.settings import migrate_settings
from runtime.utils.files import write_atomically

FORMAT = 2
SHIPPED = Path(__file__).parent / "weights"
NETWORKS: dict[str, Callable[..., Network]] = {
    "dusiamie": DuSiamIE,
    **{name: partial(DDFNet, name) for name in SIZES},
}


def _check_model_name(name: str) -> None:
    if name not in NETWORKS:
        raise UserError(f"no model {name!r}: choose from {', '.join(NETWORKS)}")


def build_network(name: str, **config: Any) -> Network:
    """Build the untrained network ``name`` with the constructor arguments ``config``."""
    _check_model_name(name)
    try:
        return NETWORKS[name](**config)
    except TypeError as error:
        raise UserError(f"invalid config for {name} ({error}): see docs/training.md") from error


def get_shipped_weights(name: str) -> Path:
    """Return the path of the weight file that ships for the model ``name``."""
    _check_model_name(name)
    path = SHIPPED / f"{name}.safetensors"
    if not path.is_file():
        raise UserError(
            f"{name} has no shipped weights: train or import them (docs/ddfnet.md), then pass WEIGHTS=FILE"
        )
    return path


def save_network(network: Network, path: Path) -> None:
    """Write the weights, configuration and tracking settings of ``network`` to ``path``."""
    metadata = {
        "format": FORMAT,
        "model": network.name,
        "config": network.config,
        "tracking": network.tracking,
    }
    state = {name: value.detach().cpu().contiguous() for name, value in network.state_dict().items()}
    write_atomically(path, safetensors.torch.save(state, {"tracker": json.dumps(metadata, sort_keys=True)}))


def load_network(path: Path) -> Network:
    """Read a file that :func:`save_network` wrote. The network is in eval mode."""
    if not path.is_file():
        raise UserError(f"no weight file {path}: name a .safetensors file that `make train` wrote")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = json.loads(file.metadata()["tracker"])
        check_format_version(path, metadata["format"], FORMAT)
        network = build_network(metadata["model"], **metadata["config"])
        state = safetensors.torch.load_file(path)
        network.tracking = metadata["tracking"]
        if metadata["format"] == 1:
            state, network.tracking = migrate_state(state, network), migrate_settings(network.tracking)
        network.load_state_dict(state)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(
            f"{path} is damaged or not this project's: name a .safetensors file that `make train` wrote"
        ) from error
    return network.eval()
