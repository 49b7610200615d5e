"""The weights that a run starts from."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from models.backbones import load_widened
from models.base import Network
from models.serialization import build_network, get_shipped_weights, load_network
from runtime.errors import UserError
from training.recipe import Recipe


def initialize_network(recipe: Recipe, weights: Path | None) -> Network:
    """Load the network in ``weights`` if that is given, or else the one that ``recipe`` starts from."""
    torch.manual_seed(recipe.seed)
    if weights or recipe.start == "shipped":
        network = load_network(weights or get_shipped_weights(recipe.model))
        if network.name != recipe.model:
            raise UserError(f"{weights} holds {network.name}, not {recipe.model}: add MODEL={network.name}")
        return _widen_network(network, recipe.config) if recipe.config else network
    network = build_network(recipe.model, **recipe.config)
    for backbone in network.get_backbones():
        backbone.load_imagenet(safetensors.torch.load_file(_download_backbone(backbone.hub_name)))
    return network


def _widen_network(network: Network, config: dict[str, Any]) -> Network:
    widened = build_network(network.name, **network.config | config)
    try:
        load_widened(widened, network.state_dict())
    except RuntimeError as error:
        raise UserError(
            f"the starting weights ({network.config}) do not fit in the recipe's config ({config}): remove "
            "`config` from the recipe, or start from ImageNet"
        ) from error
    widened.tracking = network.tracking
    return widened


def _download_backbone(name: str) -> str:
    from huggingface_hub import errors, hf_hub_download

    try:
        return hf_hub_download(name, "model.safetensors")
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        raise UserError(f"cannot download {name} from huggingface.co: go online, or pass WEIGHTS=") from error
