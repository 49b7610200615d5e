"""Recipes: small TOML files that say what is trained, on which mix of examples, and how fast."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runtime.errors import UserError

SHIPPED = Path(__file__).parent / "recipes"
SOURCES = ("cutouts", "clips", "stills", "scenes")
CONDITIONS = (
    "no_thermal",
    "no_visible",
    "flat_thermal",
    "dark",
    "smoke",
    "unseen_in_thermal",
    "unseen_in_visible",
)


def _check_names(what: str, names: Iterable[str], known: tuple[str, ...]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"{what} {name!r} is none of {', '.join(known)}")


@dataclass(frozen=True)
class Mix:
    """The shares of examples, each from 0 to 1.

    Attributes:
        sources: Weights of ``cutouts`` pasted on scenes, ``clips``, boxed ``stills``, and arbitrary
            boxes in ``scenes``. Kinds that the data lacks are left out.
        conditions: The share of targets with each of ``CONDITIONS``; the rest have two good streams.
        distractors: The share of pasted targets that get a first, a second, ... distractor.
        twins: The share of distractors that are the target in other colors.
        settled: The share of pasted objects that include some of their own surroundings.
        lifted: The share of boxed stills whose background is replaced.
        copies: The share of targets in their own images that get a distractor.
        parts: The share of targets whose box is only a part of the object, or a little more.
        occluded: The share of targets that something moves in front of.
        absent: The share of targets that are absent from their last view.
        blur: The share of targets seen at a low resolution.
        small: The share of targets whose crop is enlarged, as the tracker does for small targets.
        deformation: The largest displacement within a pasted target, as a share of its half size.
        drift: The largest standard deviation of the tracker's simulated error, in log size. A target's
            dynamic template and its search crop share that error, as they do while tracking.
        negatives: Extra examples per target that search a crop with another target's template.
        sets: Factors on the sampling weights of data sets, by glob over their names.
    """

    sources: dict[str, float] = field(
        default_factory=lambda: {"cutouts": 0.56, "clips": 0.23, "stills": 0.19, "scenes": 0.02}
    )
    conditions: dict[str, float] = field(
        default_factory=lambda: {
            "no_thermal": 0.28,
            "no_visible": 0.03,
            "flat_thermal": 0.04,
            "dark": 0.08,
            "smoke": 0.15,
            "unseen_in_thermal": 0.06,
            "unseen_in_visible": 0.1,
        }
    )
    distractors: tuple[float, ...] = (0.7, 0.4)
    twins: float = 0.35
    settled: float = 0.35
    lifted: float = 0.65
    copies: float = 0.3
    parts: float = 0.25
    occluded: float = 0.3
    absent: float = 0.2
    blur: float = 0.35
    small: float = 0.2
    deformation: float = 0.25
    drift: float = 0.3
    negatives: float = 0.5
    sets: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_names("source", self.sources, SOURCES)
        _check_names("condition", self.conditions, CONDITIONS)


@dataclass(frozen=True)
class Stage:
    """One run of the optimizer.

    Attributes:
        name: Its name in logs.
        steps: Optimizer steps.
        rates: Learning rates by glob over parameter names. The first match wins; a parameter with no
            match, or a rate of 0, is frozen.
        targets: Targets a step and device; each gives three examples.
        optimiser: ``muon``, ``adamw`` or ``sgd``.
        decay: Weight decay.
        schedule: ``[share of the stage, factor]`` points that the rates follow.
        logarithmic: Whether the factor is interpolated on a log scale between the points.
        data: Which data it trains on: ``all``, ``colour`` or ``rgbt``.
        config: Settings of the network for this stage.
        mix: The examples.
    """

    name: str
    steps: int
    rates: dict[str, float]
    targets: int = 16
    optimiser: str = "muon"
    decay: float = 0.02
    schedule: tuple[tuple[float, float], ...] = ((0, 0.05), (0.03, 1), (0.4, 1), (1, 0.01))
    logarithmic: bool = False
    data: str = "all"
    config: dict[str, Any] = field(default_factory=dict)
    mix: Mix = field(default_factory=Mix)

    def __post_init__(self) -> None:
        _check_names("optimiser", [self.optimiser], ("muon", "adamw", "sgd"))
        _check_names("data", [self.data], ("all", "colour", "rgbt"))
        if not isinstance(self.rates, dict):
            raise ValueError(
                f'rates = {self.rates!r} is not a table: write rates = {{ "*" = {self.rates!r} }}'
            )
        if min(self.steps, self.targets) < 1 or not any(rate > 0 for rate in self.rates.values()):
            raise ValueError("steps, targets and at least one rate must be above 0")


@dataclass(frozen=True)
class Recipe:
    """A model and its stages.

    Attributes:
        model: The network's name.
        stages: Run in order.
        start: ``imagenet`` or ``shipped``: the weights to begin with when none are given.
        config: The network's settings. Starting weights that are narrower are widened to them.
        seed: Seeds every random sample.
    """

    model: str
    stages: tuple[Stage, ...]
    start: str = "imagenet"
    config: dict[str, Any] = field(default_factory=dict)
    seed: int = 0

    def __post_init__(self) -> None:
        _check_names("start", [self.start], ("imagenet", "shipped"))

    def scale_steps(self, steps: int) -> "Recipe":
        """Return the recipe with about ``steps`` steps in all, and at least one in each stage."""
        total = sum(stage.steps for stage in self.stages)
        return replace(
            self, stages=tuple(replace(s, steps=max(1, round(s.steps * steps / total))) for s in self.stages)
        )


def load_recipe(name: str) -> Recipe:
    """Read a shipped recipe by its name, or a file. Keys in ``[every_stage]`` are each stage's defaults."""
    shipped = sorted(path.stem for path in SHIPPED.glob("*.toml"))
    path = SHIPPED / f"{name}.toml" if name in shipped else Path(name)
    if not path.is_file():
        raise UserError(f"no recipe {name!r}: name a .toml file or one of {', '.join(shipped)}")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        shared = table.pop("every_stage", {})
        stages = [shared | stage for stage in table.pop("stage")]
        return Recipe(stages=tuple(Stage(**s | {"mix": Mix(**s.get("mix", {}))}) for s in stages), **table)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UserError(f"{path} is not a valid recipe ({error}): docs/training.md lists the keys") from error
