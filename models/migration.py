"""The parameter names of format 1, by which old weight files, checkpoints and recipes are read."""

import re
from collections.abc import Mapping

from torch import Tensor, nn

# Path components of current parameter names, and what format 1 called them.
FORMAT_1_COMPONENTS = {
    "conv_pw": "widen",
    "conv_dw": "filter",
    "conv_pwl": "narrow",
    "conv1": "narrow",
    "conv2": "filter",
    "conv3": "widen",
    "downsample": "skip",
    "linear1": "widen",
    "linear2": "narrow",
    "output_conv": "answer",
    "weight_conv": "weigh",
    "template_encoder": "memory",
    "label_encoder": "describe",
    "logit_scale": "sharpness",
    "box_encoder": "box_code",
    "search_embedding": "current",
}
# Configuration entries that format 1 did not store, with the value that it implied.
FORMAT_1_IMPLIED_CONFIG = [
    ("depth", 3),
    ("key_channels", 32),
    ("refiner_width", 0),
    ("shared_backbone", False),
]


def get_format_1_name(name: str) -> str:
    """Return the format-1 spelling of the parameter ``name``."""
    return re.sub(r"\w+", lambda match: FORMAT_1_COMPONENTS.get(match[0], match[0]), name)


def migrate_state(state: Mapping[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Return a format-1 ``state`` under the parameter names of ``network``."""
    names = {get_format_1_name(name): name for name in network.state_dict()}
    return {names[name]: value for name, value in state.items()}
