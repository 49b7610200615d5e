"""DDFNet: two backbones with a fusion module after each stage, and ToMP's predictor, in two sizes."""

import copy
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.backbones import BACKBONES
from models.base import STRIDE, Network, Prediction, get_cell_centers
from models.fusion import BRANCHES, GATES, UNITS, Fusion, FusionConfig
from models.predictor import Predictor
from runtime.errors import UserError
from runtime.settings import Settings

FUSION_DEFAULTS: dict[str, Any] = {
    "layers": [1, 2, 3],
    "branches": list(BRANCHES),
    "units": list(UNITS),
    "afm": True,
    "efm": True,
}
SIZES: dict[str, dict[str, Any]] = {
    "ddfnet": {
        "backbone": "resnet50",
        "shared_backbone": False,
        "crop": 288,
        "routers": [32, 32, 64],
        "width": 256,
        "heads": 8,
        "hidden": 2048,
        "depths": [6, 6, 4],
        "dropout": 0.1,
        "sigma": 0.9,
        "token_scale": 1 / 16,
        "box_pass": True,
    },
    "ddfnet-lite": {
        "backbone": "mobilenet",
        "shared_backbone": False,
        "crop": 160,
        "routers": [8, 8, 8],
        "width": 64,
        "heads": 2,
        "hidden": 128,
        "depths": [2, 1, 3],
        "dropout": 0.0,
        "sigma": 0.8,
        "token_scale": 1.5,
        "box_pass": False,
    },
}
# ToMP's rules: no window and no smoothing, one threshold for "not found", and memory from very sure frames.
PAPER = {
    "window_influence": 0,
    "scale_penalty": 0,
    "size_rate": 1,
    "aspect_regularization": 0,
    "velocity_gain": 0,
    "lost_threshold": 0.25,
    "lost_timeout_frames": 1,
    "enable_redetection": False,
    "template_update_threshold": 0.9,
    "template_update_interval": 1,
    "distractor_ratio": 0.8,
}
_MASKED = -1e4


class TokenNorm(nn.Module):
    """Scales a whole map to a fixed root mean square."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        return x * (self.scale / ((x * x).mean((1, 2, 3), keepdim=True) + 1e-7).sqrt())


class DDFNet(Network):
    """The heavy tracker.

    Args:
        name: A key of ``SIZES``.
        changes: Entries that replace the size's, or those of ``FUSION_DEFAULTS``. A fusion module follows
            as many stages as ``routers`` has entries.
    """

    template_names = ("memory", "mask")
    diagnostic_labels = {"gates": [[f"layer {n}" for n in (1, 2, 3)], list(BRANCHES), list(GATES)]}
    uses_thumbnail = False
    sensitive = {"fp16": ("norm",), "int8": ("stages.0/", "fusion", "tower", "output_conv", "norm")}
    box_from_distances: Tensor
    origin: Tensor

    def __init__(self, name: str, **changes: Any) -> None:
        super().__init__()
        self.name = name
        c = self.config = (
            SIZES[name] | FUSION_DEFAULTS | {k: v for k, v in changes.items() if k in SIZES[name]}
        )
        self.configure(**{k: v for k, v in changes.items() if k not in SIZES[name]})
        self.crop = c["crop"]
        geometry = Settings(search_area_factor=5, aspect_adaptation=0) if name == "ddfnet" else Settings()
        self.tracking = geometry._asdict() | {"paper": PAPER}
        self.visible = BACKBONES[c["backbone"]](3)
        self.thermal = None if c["shared_backbone"] else BACKBONES[c["backbone"]](1)
        self.fusion = nn.ModuleList(Fusion(*sizes) for sizes in zip(self.visible.widths, c["routers"]))
        self.embed = nn.Conv2d(self.visible.widths[-1], c["width"], 3, padding=1, bias=False)
        self.embed_norm = TokenNorm(c["token_scale"])
        shape = (c[key] for key in ("width", "heads", "hidden", "depths", "dropout", "sigma"))
        grid = self.crop // STRIDE
        self.predictor = Predictor(grid, *shape)
        # Maps the score and the distances to the left, top, right and bottom edges to a prediction's row.
        matrix = torch.block_diag(
            torch.ones(1, 1), torch.kron(torch.tensor([[-0.5, 0.5], [1, 1]]), torch.eye(2))
        )
        self.register_buffer("box_from_distances", matrix, persistent=False)
        self.register_buffer("origin", F.pad(get_cell_centers(grid), (0, 0, 1, 2)), persistent=False)

    def configure(self, **settings: Any) -> None:
        """Configure the fusion modules; ``settings`` has any of the keys of ``FUSION_DEFAULTS``."""
        super().configure(**{key: value for key, value in settings.items() if key not in FUSION_DEFAULTS})
        for key, value in settings.items():
            allowed = FUSION_DEFAULTS[key]
            if isinstance(allowed, list):
                if not isinstance(value, list) or not set(value) <= set(allowed):
                    raise UserError(f"{key} = {value!r} is not valid: list some of {allowed}")
                value = [item for item in allowed if item in value]
            self.config[key] = value

    @property
    def fusion_config(self) -> FusionConfig:
        """The parts of each fusion module that run."""
        return FusionConfig(*(self.config[key] for key in FusionConfig._fields))

    @torch.no_grad()
    def fuse_layers(self) -> Network:
        fused = copy.deepcopy(self).eval()
        if self.fusion_config.branches:
            for fusion in cast(list[Fusion], fused.fusion):
                fusion.frozen_weights = fusion.fold_weights(self.fusion_config)
        return fused

    def _run_stage(self, index: int, maps: Sequence[Tensor]) -> Tensor:
        """Run both streams' stage ``index``. A shared backbone takes them as one batch."""
        if self.thermal:
            return torch.cat([self.visible.stages[index](maps[0]), self.thermal.stages[index](maps[1])], 1)
        x = torch.cat([maps[0], *[maps[1]] * 3], 1) if index == 0 else maps[0]
        x = x.reshape(-1, int(x.shape[1]) // 2, int(x.shape[2]), int(x.shape[3]))
        x = self.visible.stages[index](x.contiguous(memory_format=torch.channels_last))
        return x.reshape(-1, 2 * int(x.shape[1]), int(x.shape[2]), int(x.shape[3]))

    def extract_features(self, visible: Tensor, thermal: Tensor) -> tuple[list[Tensor], dict[str, Tensor]]:
        config, gates = self.fusion_config, {}
        maps: Sequence[Tensor] = visible, thermal
        for index, width in enumerate(self.visible.widths):
            x = self._run_stage(index, maps)
            if config.branches and index < len(self.fusion) and index + 1 in self.config["layers"]:
                x, gates[index] = self.fusion[index](x, config)
            maps = x.split(width, 1) if self.thermal else [x]
        summed = (
            x.reshape(-1, 2, width, self.predictor.grid**2).sum(1).view(-1, width, *[self.predictor.grid] * 2)
        )
        tokens = self.embed_norm(self.embed(summed)).flatten(2).transpose(1, 2)
        if not gates:
            return [tokens], {}
        unused = torch.zeros_like(next(iter(gates.values())))
        return [tokens], {"gates": torch.stack([gates.get(index, unused) for index in range(3)], 1)}

    def encode_template(
        self, first: Tensor, recent: Tensor, boxes: Tensor, thumbnail: Tensor | None
    ) -> tuple[Tensor, ...]:
        length, width = int(first.shape[1]), int(first.shape[2])
        tokens = torch.cat([first, recent], 1).view(-1, length, width)
        memory = self.predictor.encode_labels(tokens, boxes.reshape(-1, 4)).reshape(-1, 2 * length, width)
        # While the dynamic template repeats the static one it is masked: a copy would change the softmax.
        is_copy = (1 - 1e3 * (first - recent).detach().abs().amax((1, 2), keepdim=True)).clamp(min=0)
        return memory, is_copy * F.pad(first.new_full((length,), _MASKED), (length, length))

    def predict(self, features: list[Tensor], *template: Tensor) -> Prediction:
        (tokens,), (memory, mask) = features, template
        encoded = self.predictor.predict_model(memory, tokens, mask)
        raw = self.predictor.predict_scores(*encoded)
        if self.config["box_pass"] and not self.training:
            # The box comes from the static template alone, whose box is known to be correct.
            encoded = self.predictor.predict_model(memory[:, : int(tokens.shape[1])], tokens, None)
        rows = torch.cat([raw.clamp(0, 1)[:, None], self.predictor.predict_distances(*encoded)], 1)
        with torch.autocast(rows.device.type, enabled=False):
            return Prediction(raw, self.box_from_distances @ rows + self.origin)
