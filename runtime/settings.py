"""The parameters of the tracking logic. They are stored with the weights and in the bundle's manifest."""

from typing import Any, Dict, NamedTuple

from runtime.errors import UserError

FORMAT_1_NAMES = {
    "search": "search_area_factor",
    "squeeze": "aspect_adaptation",
    "window": "window_influence",
    "penalty": "scale_penalty",
    "keep_shape": "aspect_regularization",
    "momentum": "velocity_gain",
    "lost_score": "lost_threshold",
    "patience": "lost_timeout_frames",
    "refind": "enable_redetection",
    "found_score": "redetection_threshold",
    "learn_score": "template_update_threshold",
    "learn_every": "template_update_interval",
    "rival": "distractor_ratio",
    "relight": "brightness_change_ratio",
}


class Settings(NamedTuple):
    """How a model's predictions become a track. docs/architecture.md describes each field."""

    search_area_factor: float = 3.45
    aspect_adaptation: float = 0.5
    window_influence: float = 0.3
    scale_penalty: float = 0.1
    size_rate: float = 0.35
    aspect_regularization: float = 0.2
    velocity_gain: float = 0.5
    lost_threshold: float = 0.35
    lost_timeout_frames: int = 3
    enable_redetection: bool = True
    redetection_threshold: float = 0.55
    confirmations: int = 2
    template_update_threshold: float = 0.55
    template_update_interval: int = 15
    distractor_ratio: float = 0.8
    brightness_change_ratio: float = 1.5


def migrate_settings(tracking: Dict[str, Any]) -> Dict[str, Any]:
    """Return format-1 ``tracking`` settings under their current names."""
    return {
        FORMAT_1_NAMES.get(name, name): migrate_settings(value) if name == "paper" else value
        for name, value in tracking.items()
    }


def parse_settings(tracking: Dict[str, Any], paper: bool = False) -> Settings:
    """Read stored ``tracking`` settings. With ``paper``, apply the overrides in their ``paper`` entry."""
    values = {**tracking, **(tracking.get("paper", {}) if paper else {})}
    values.pop("paper", None)
    try:
        return Settings(**values)
    except TypeError as error:
        raise UserError(f"the model has an unknown tracking setting ({error}): run `git pull`") from None
