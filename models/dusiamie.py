"""DuSiamIE: two light streams, infrared enhancement (MIFE), light-aware fusion (LIFA), a correlation head."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.backbones import InvertedResidual, MobileNet
from models.base import STRIDE, Network, Prediction, get_cell_centers
from models.correlation import PART_COUNT, VALUE_CHANNELS, Correlation, TemplateEncoder
from models.reparameterization import compose_pointwise, fold_norm, fold_skip, merge_convs, merge_layers
from runtime.settings import Settings

APPEARANCE_CHANNELS = 48
HEAD_INPUT_CHANNELS = APPEARANCE_CHANNELS + 4 * (VALUE_CHANNELS + PART_COUNT)
# The publication's tracker: the first frame is the only template, and every frame's best cell is the result.
PAPER = {
    "aspect_regularization": 0,
    "velocity_gain": 0,
    "lost_threshold": 0,
    "enable_redetection": False,
    "template_update_interval": 0,
    "distractor_ratio": 1,
    "brightness_change_ratio": 0,
}


def build_conv_norm(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Build a convolution followed by BatchNorm."""
    padding = (kernel - 1) // 2 * dilation
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False), nn.BatchNorm2d(outputs)
    )


def l2_normalize(x: Tensor, dim: int) -> Tensor:
    """Scale the vectors along ``dim`` to length one."""
    return x / (x.norm(dim=dim, keepdim=True) + 1e-3)


class Mife(nn.Module):
    """Multi-dimensional infrared feature enhancement: attention among channels, rows and columns."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query: nn.Module = build_conv_norm(channels, channels)
        self.alpha = nn.Parameter(torch.zeros(3))
        # Keeps the affinities far from where the sigmoid saturates and FP16 overflows.
        self.query_scale = 1 / 16

    def forward(self, x: Tensor) -> Tensor:
        _, c, h, w = (int(n) for n in x.shape)
        q = self.query(x) if self.query_scale == 1 else self.query(x) * self.query_scale
        q, x = q.contiguous(), x.contiguous()
        by_channel, by_column = q.view(-1, c, h * w), q.view(-1, c * h, w)
        by_row, x_by_row = (tensor.transpose(1, 2).reshape(-1, h, c * w) for tensor in (q, x))
        channels = (by_channel @ by_channel.transpose(1, 2)).sigmoid() * (self.alpha[0] / c)
        rows = (by_row @ by_row.transpose(1, 2)).sigmoid() * (self.alpha[1] / h)
        columns = (by_column.transpose(1, 2) @ by_column).sigmoid() * (self.alpha[2] / w)
        return (
            x
            + (channels @ x.view(-1, c, h * w)).view(-1, c, h, w)
            + (rows @ x_by_row).view(-1, h, c, w).transpose(1, 2)
            + (x.view(-1, c * h, w) @ columns).view(-1, c, h, w)
        )


class Lifa(nn.Module):
    """Light-aware feature aggregation: the weights of the two streams, from the visible thumbnail."""

    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.Sequential(
            *(build_conv_norm(3, 16, 3, 2), nn.ReLU()),
            *(build_conv_norm(16, 16, 3, 2), nn.ReLU()),
            nn.AdaptiveAvgPool2d(1),
        )
        self.weight_conv = nn.Conv2d(16, 2, 1)
        nn.init.zeros_(self.weight_conv.weight)

    def forward(self, thumbnail: Tensor) -> Tensor:
        return self.weight_conv(self.convs(thumbnail / 255)).reshape(-1, 2).softmax(1)


class Stream(nn.Module):
    """One camera's backbone, with MIFE if ``mife`` is set. Stride-8 features are added to the deepest."""

    def __init__(self, backbone: MobileNet, key_channels: int, mife: bool) -> None:
        super().__init__()
        self.backbone = backbone
        shallow, middle, deep = backbone.widths
        self.shallow = build_conv_norm(shallow, deep, 2, 2)
        self.mife = Mife(middle) if mife else nn.Identity()
        self.embed = build_conv_norm(deep, APPEARANCE_CHANNELS + key_channels)

    def forward(self, crop: Tensor) -> Tensor:
        first, second, third = self.backbone.stages
        shallow = first(crop)
        deep = third(self.mife(second(shallow)).contiguous(memory_format=torch.channels_last))
        return self.embed(deep + self.shallow(shallow))


class Head(nn.Module):
    """Predicts a score and a box at each cell from the correlation features."""

    origin: Tensor

    def __init__(self, grid: int, width: int, depth: int) -> None:
        super().__init__()
        self.cell_count, self.has_skip = grid**2, True
        self.reduce = build_conv_norm(HEAD_INPUT_CHANNELS, width)
        self.trunk = nn.ModuleList(build_conv_norm(width, width, 3, dilation=1 + i % 2) for i in range(depth))
        for block in self.trunk:
            nn.init.zeros_(block.get_parameter("1.weight"))
        self.output_conv = nn.Conv2d(width, 5, 3, padding=1)
        nn.init.normal_(self.output_conv.weight, std=0.003)
        self.output_conv.bias = nn.Parameter(torch.tensor([-4.0, 0, 0, -1, -1]))
        self.register_buffer("origin", F.pad(get_cell_centers(grid) - 0.5, (0, 0, 1, 2)), persistent=False)

    def forward(self, features: Tensor) -> Prediction:
        y = self.reduce(features.contiguous(memory_format=torch.channels_last)).relu()
        for block in self.trunk:
            y = (y + block(y) if self.has_skip else block(y)).relu()
        raw = self.output_conv(y).float().reshape(-1, 5, self.cell_count)
        return Prediction(raw[:, 0], raw.sigmoid() + self.origin)


class DuSiamIE(Network):
    """The light tracker.

    Args:
        crop: The side of a crop in pixels.
        width: The head's channel count.
        mife: Whether the thermal stream has MIFE.
        lifa: Whether LIFA weights the streams; otherwise their weights are equal.
        depth: The number of 3x3 convolutions in the head's trunk.
        key_channels: The channel count by which each stream is matched.
        refiner_width: The channel count of the template refiner; 0 for none.
        backbone_options: Arguments of :class:`models.backbones.MobileNet`.
    """

    name = "dusiamie"
    template_names = ("keys", "values", "kernel", "weights")
    sensitive = {"fp16": (), "int8": ("stems", "stages.0/", "mife", "output_conv")}

    def __init__(
        self,
        crop: int = 160,
        width: int = 64,
        mife: bool = True,
        lifa: bool = True,
        depth: int = 3,
        key_channels: int = 32,
        refiner_width: int = 0,
        **backbone_options: Any,
    ) -> None:
        super().__init__()
        self.config = {"crop": crop, "width": width, "mife": mife, "lifa": lifa, "depth": depth}
        self.config |= {"key_channels": key_channels, "refiner_width": refiner_width, **backbone_options}
        self.tracking = Settings()._asdict() | {"paper": PAPER}
        self.crop, self.grid, self.uses_thumbnail = crop, crop // STRIDE, lifa
        self.visible = Stream(MobileNet(3, **backbone_options), key_channels, mife=False)
        self.thermal = Stream(MobileNet(1, **backbone_options), key_channels, mife)
        self.lifa = Lifa() if lifa else None
        self.template_encoder = TemplateEncoder(self.grid, key_channels, refiner_width)
        self.correlation = Correlation(self.grid)
        self.head = Head(self.grid, width, depth)

    def fuse_layers(self) -> Network:
        return FusedDuSiamIE(self)

    def _run_streams(self, visible: Tensor, thermal: Tensor) -> tuple[Tensor, Tensor]:
        """Return the queries and the appearance, each with the visible stream's channels first."""
        both = torch.stack([self.visible(visible), self.thermal(thermal)], 1)
        return both[:, :, APPEARANCE_CHANNELS:], both[:, :, :APPEARANCE_CHANNELS]

    def extract_features(self, visible: Tensor, thermal: Tensor) -> tuple[list[Tensor], dict[str, Tensor]]:
        queries, appearance = self._run_streams(visible, thermal)
        queries = l2_normalize(queries.reshape(-1, 2, self.config["key_channels"], self.grid**2), 2)
        return [queries, appearance.reshape(-1, 2, APPEARANCE_CHANNELS * self.grid**2)], {}

    def encode_template(
        self, first: Tensor, recent: Tensor, boxes: Tensor, thumbnail: Tensor | None
    ) -> tuple[Tensor, ...]:
        weights = self.lifa(thumbnail) if self.lifa else (0 * boxes.sum(2)).softmax(1)
        return *self.template_encoder(first, recent, boxes, weights), weights.view(-1, 1, 2)

    def predict(self, features: list[Tensor], *template: Tensor) -> Prediction:
        return self.head(self.correlation(*features, *template))


class FusedDuSiamIE(DuSiamIE):
    """``source`` with both streams as one network of grouped convolutions, and linear layers folded."""

    @torch.no_grad()
    def __init__(self, source: DuSiamIE) -> None:
        super().__init__(**source.config)
        self.load_state_dict(source.state_dict())
        self.tracking = source.tracking
        streams = self.visible, self.thermal
        del self.visible, self.thermal
        stages = [[list(stage.children()) for stage in stream.backbone.stages] for stream in streams]
        # The stems differ in their input channels, so they stay separate.
        self.stems = nn.ModuleList(_pop_stem(stream_stages[0]) for stream_stages in stages)
        self.stages = nn.ModuleList(merge_layers(layers) for layers in zip(*stages))
        self.shallow = merge_convs([stream.shallow for stream in streams])
        embeds = [stream.embed for stream in streams]
        self.appearance_conv = merge_convs(embeds, slice(APPEARANCE_CHANNELS))
        self.query_conv = merge_convs(embeds, slice(APPEARANCE_CHANNELS, None))
        self.mife = streams[1].mife if isinstance(streams[1].mife, Mife) else None
        self.mife_channels = streams[1].backbone.widths[1]
        if self.mife:
            self.mife.query, self.mife.query_scale = fold_norm(self.mife.query, self.mife.query_scale), 1
        self.head.trunk, self.head.has_skip = nn.ModuleList(map(fold_skip, self.head.trunk)), False
        self.eval()

    def _run_streams(self, visible: Tensor, thermal: Tensor) -> tuple[Tensor, Tensor]:
        shallow = self.stages[0](torch.cat([self.stems[0](visible), self.stems[1](thermal)], 1))
        x = self.stages[1](shallow)
        if self.mife:
            group = int(x.shape[1]) // 2
            parts = list(
                x.split([n for n in (group, self.mife_channels, group - self.mife_channels) if n], 1)
            )
            x = torch.cat([parts[0], self.mife(parts[1]), *parts[2:]], 1)
        x = self.stages[2](x) + self.shallow(shallow)
        return self.query_conv(x), self.appearance_conv(x)


def _pop_stem(layers: list[nn.Module]) -> nn.Sequential:
    """Remove the leading ``layers`` that are not merged, and return them."""
    stem = nn.Sequential(fold_norm(layers.pop(0)), layers.pop(0))
    if isinstance(layers[0], InvertedResidual):
        # The first block's projection is linear, so it folds into the second block's expansion.
        first, second = layers.pop(0), cast(InvertedResidual, layers[0])
        assert second.conv_pw
        stem.extend([fold_norm(first.get_submodule("conv_dw")), nn.ReLU()])
        second.conv_pw = compose_pointwise(first.get_submodule("conv_pwl"), second.conv_pw)
    return stem
