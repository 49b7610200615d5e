"""ImageNet backbones as three stages that end at stride 16."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def round_up(count: int, multiple: int) -> int:
    """Round ``count`` up to a multiple of ``multiple``."""
    return -(-count // multiple) * multiple


@torch.no_grad()
def load_widened(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Load ``state`` into the leading channels of a ``module`` that is at least as wide.

    Added output channels keep their initialization. The weights from added input channels to existing
    outputs are zeroed, so the module starts with the function of ``state``.
    """
    targets = module.state_dict()
    for name in targets.keys() & state.keys():
        target, value = targets[name], state[name]
        if value.ndim > 1:
            target[: len(value)] = 0
        target[tuple(slice(size) for size in value.shape)] = value


class FrozenNormConv(nn.Conv2d):
    """A convolution whose BatchNorm is folded into a fixed gain per channel and a trainable bias.

    The gain multiplies the kernel, not the feature map, which halves a CPU training step. It stays separate
    from the kernel so that the optimizer sees kernels of one scale.
    """

    gain: Tensor

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups)
        self.register_buffer("gain", torch.ones(outputs, 1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self._conv_forward(x, self.weight * self.gain, self.bias)

    @torch.no_grad()
    def load_pretrained(self, state: Mapping[str, Tensor], conv: str, norm: str, eps: float) -> None:
        """Load the convolution named ``conv`` and the BatchNorm named ``norm`` from ``state``."""
        gain = state[f"{norm}.weight"] / (state[f"{norm}.running_var"] + eps).sqrt()
        bias = state[f"{norm}.bias"] - gain * state[f"{norm}.running_mean"]
        load_widened(self, self._convert_state(state[f"{conv}.weight"], gain.view(-1, 1, 1, 1), bias))

    def _convert_state(self, weight: Tensor, gain: Tensor, bias: Tensor) -> dict[str, Tensor]:
        return {"weight": weight, "gain": gain, "bias": bias}


class Stem(FrozenNormConv):
    """The first convolution. It reads BGR or gray pixels, 0 to 255: the normalization is in its weights."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, mean: tuple[float, ...], std: tuple[float, ...]
    ) -> None:
        super().__init__(inputs, outputs, kernel, stride=2)
        self.mean, self.std = mean, std
        self.gain /= 255

    def _convert_state(self, weight: Tensor, gain: Tensor, bias: Tensor) -> dict[str, Tensor]:
        weight = weight / torch.tensor(self.std).view(3, 1, 1)
        bias = bias - (gain * weight * torch.tensor(self.mean).view(3, 1, 1)).sum((1, 2, 3))
        weight = weight.flip(1) if self.in_channels == 3 else weight.sum(1, keepdim=True)
        return {"weight": weight, "gain": gain / 255, "bias": bias}


class InvertedResidual(nn.Module):
    """MobileNet's block: pointwise expansion, depthwise convolution, linear pointwise projection.

    Args:
        channels: The input, hidden and output channel counts.
        stride: The depthwise convolution's stride.
        has_skip: Whether the input is added to the output.
        pad_end: Pad only the right and bottom edges, which shifts a stride-2 block's samples by one cell.
    """

    def __init__(
        self, channels: list[int], stride: int = 1, has_skip: bool = False, pad_end: bool = False
    ) -> None:
        super().__init__()
        inputs, hidden, outputs = channels
        self.conv_pw: nn.Module | None = FrozenNormConv(inputs, hidden) if hidden != inputs else None
        self.conv_dw = FrozenNormConv(hidden, hidden, 3, stride, groups=hidden)
        self.conv_pwl: nn.Module = FrozenNormConv(hidden, outputs)
        self.has_skip, self.pad_end = has_skip, pad_end
        if pad_end:
            self.conv_dw.padding = (0, 0)

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv_pw(x).relu_() if self.conv_pw else x
        y = self.conv_pwl(self.conv_dw(F.pad(y, (0, 1, 0, 1)) if self.pad_end else y).relu_())
        return x + y if self.has_skip else y


class Backbone(nn.Module):
    """Three stages.

    Attributes:
        hub_name: The Hugging Face repository of timm's ImageNet weights.
        widths: The channel count after each stage.
    """

    hub_name: str
    widths: tuple[int, ...]
    stages: nn.ModuleList
    eps: float

    def get_layer_names(self) -> list[tuple[str, str]]:
        """Return timm's names of each convolution and its BatchNorm, in the order of this module's."""
        raise NotImplementedError

    def load_imagenet(self, state: Mapping[str, Tensor]) -> None:
        """Load a ``state`` that has timm's names."""
        convs = [module for module in self.modules() if isinstance(module, FrozenNormConv)]
        for module, (conv, norm) in zip(convs, self.get_layer_names(), strict=True):
            module.load_pretrained(state, conv, norm, self.eps)


class MobileNet(Backbone):
    """MobileNetV3-Small, minimalistic variant, up to its 48-channel blocks.

    It has no squeeze-and-excitation and no hardswish, so every convolution and its activation is one
    kernel on a GPU.

    Args:
        channels: The input's channel count.
        channel_multiple: Every layer is widened to a multiple of this.
        patch_stem: Reach stride 8 with two dense convolutions instead of the stem and two blocks, whose
            large feature maps take a quarter of the backbone's time.
    """

    hub_name = "timm/tf_mobilenetv3_small_minimal_100.in1k"
    eps = 1e-3

    def __init__(self, channels: int, channel_multiple: int = 1, patch_stem: bool = False) -> None:
        super().__init__()

        def build_block(
            inputs: int, hidden: int, outputs: int, stride: int = 1, pad_end: bool = False
        ) -> nn.Module:
            counts = [round_up(count, channel_multiple) for count in (inputs, hidden, outputs)]
            return InvertedResidual(counts, stride, stride == 1 and inputs == outputs, pad_end)

        self.widths = tuple(round_up(count, channel_multiple) for count in (24, 40, 48))
        if patch_stem:
            stem = [
                FrozenNormConv(channels, 16, 4, 4),
                nn.ReLU(True),
                FrozenNormConv(16, self.widths[0], 3, 2),
            ]
        else:
            stem = [Stem(channels, 16, 3, (0.5,) * 3, (0.5,) * 3), nn.ReLU(True)]
            stem += [build_block(16, 16, 16, 2), build_block(16, 72, 24, 2)]
        stages = (
            [*stem, build_block(24, 88, 24)],
            # pad_end centers each stride-16 cell on the middle of its 16 pixels.
            [build_block(24, 96, 40, 2, pad_end=True), build_block(40, 240, 40), build_block(40, 240, 40)],
            [build_block(40, 120, 48), build_block(48, 144, 48)],
        )
        self.stages = nn.ModuleList(nn.Sequential(*layers) for layers in stages)

    def get_layer_names(self) -> list[tuple[str, str]]:
        layers = [("conv_stem", "bn1"), ("blocks.0.0.conv_dw", "blocks.0.0.bn1")]
        layers.append(("blocks.0.0.conv_pw", "blocks.0.0.bn2"))
        for block in ("1.0", "1.1", "2.0", "2.1", "2.2", "3.0", "3.1"):
            for index, conv in enumerate(("conv_pw", "conv_dw", "conv_pwl"), 1):
                layers.append((f"blocks.{block}.{conv}", f"blocks.{block}.bn{index}"))
        return layers


class ResidualBlock(nn.Module):
    """ResNet's block: a bottleneck with the stride on its 3x3 convolution, or two 3x3 convolutions."""

    def __init__(self, inputs: int, outputs: int, stride: int, is_bottleneck: bool) -> None:
        super().__init__()
        hidden = outputs // 4 if is_bottleneck else outputs
        self.conv1 = FrozenNormConv(inputs, hidden, *((1, 1) if is_bottleneck else (3, stride)))
        self.conv2 = FrozenNormConv(hidden, hidden, 3, stride if is_bottleneck else 1)
        self.conv3 = FrozenNormConv(hidden, outputs) if is_bottleneck else None
        self.downsample = FrozenNormConv(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv2(self.conv1(x).relu_())
        y = self.conv3(y.relu_()) if self.conv3 else y
        return y.add_(self.downsample(x) if self.downsample else x).relu_()


class ResNet(Backbone):
    """ResNet-18 or ResNet-50, by ``depth``, up to its third layer."""

    eps = 1e-5

    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        self.hub_name = f"timm/resnet{depth}.a1_in1k"
        self.widths, block_counts = (
            ((256, 512, 1024), (3, 4, 6)) if depth == 50 else ((64, 128, 256), (2, 2, 2))
        )
        stem = Stem(channels, 64, 7, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        stages = [nn.Sequential(stem, nn.ReLU(True), nn.MaxPool2d(3, 2, 1)), nn.Sequential(), nn.Sequential()]
        self.stages = nn.ModuleList(stages)
        inputs = 64
        for stage, width, block_count, stride in zip(stages, self.widths, block_counts, (1, 2, 2)):
            stage.append(ResidualBlock(inputs, width, stride, depth == 50))
            stage.extend(ResidualBlock(width, width, 1, depth == 50) for _ in range(block_count - 1))
            inputs = width

    def get_layer_names(self) -> list[tuple[str, str]]:
        layers = [("conv1", "bn1")]
        for layer, stage in enumerate(self.stages, 1):
            for index, block in enumerate(m for m in stage.children() if isinstance(m, ResidualBlock)):
                for name, _ in block.named_children():
                    pair = (f"{name}.0", f"{name}.1") if name == "downsample" else (name, f"bn{name[-1]}")
                    layers.append((f"layer{layer}.{index}.{pair[0]}", f"layer{layer}.{index}.{pair[1]}"))
        return layers


BACKBONES: dict[str, Callable[[int], Backbone]] = {
    "mobilenet": MobileNet,
    "resnet18": lambda channels: ResNet(channels, 18),
    "resnet50": lambda channels: ResNet(channels, 50),
}
