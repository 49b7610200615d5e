"""Exact rewrites of convolutions that lower the kernel count at inference."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.backbones import FrozenNormConv, InvertedResidual, round_up

# ONNX Runtime vectorizes a grouped convolution only if each group has a multiple of this many channels.
GROUP_ALIGNMENT = 16


def build_conv(like: nn.Conv2d, weight: Tensor, bias: Tensor, groups: int = 1) -> nn.Conv2d:
    """Build a convolution from ``weight`` and ``bias``, with the stride, padding and dilation of ``like``."""
    geometry = like.kernel_size, like.stride, like.padding, like.dilation
    conv = nn.Conv2d(weight.shape[1] * groups, len(weight), *geometry, groups)  # type: ignore[arg-type]
    conv.load_state_dict({"weight": weight, "bias": bias})
    return conv


def fold_norm(module: nn.Module, scale: float = 1.0) -> nn.Conv2d:
    """Return one plain convolution that equals ``scale`` times a convolution with any normalization."""
    conv: Any = module
    if isinstance(module, nn.Sequential):
        conv = nn.utils.fuse_conv_bn_eval(conv[0].eval(), conv[1].eval())
    weight = conv.weight * conv.gain if isinstance(conv, FrozenNormConv) else conv.weight
    return build_conv(conv, weight * scale, conv.bias * scale, conv.groups)


def fold_skip(module: nn.Module) -> nn.Conv2d:
    """Return one convolution that equals ``x + module(x)``."""
    conv = fold_norm(module)
    conv.weight.data += nn.init.dirac_(torch.empty_like(conv.weight))
    return conv


def compose_pointwise(first: nn.Module, second: nn.Module) -> nn.Conv2d:
    """Return one 1x1 convolution that equals ``second(first(x))``."""
    inner, outer = fold_norm(first), fold_norm(second)
    assert inner.bias is not None
    weight = outer.weight.flatten(1) @ inner.weight.flatten(1)
    return build_conv(outer, weight[..., None, None], outer(inner.bias.view(-1, 1, 1)).flatten())


def merge_convs(modules: Sequence[nn.Module], outputs: slice = slice(None)) -> nn.Conv2d:
    """Return one grouped convolution that runs each of ``modules`` on its own share of the channels.

    Each share is zero-padded to ``GROUP_ALIGNMENT``. ``outputs`` selects the channels to keep of each module.
    """
    convs = [fold_norm(module) for module in modules]
    is_depthwise = convs[0].groups > 1
    weights, biases = [], []
    for conv in convs:
        assert conv.bias is not None
        weight, bias = conv.weight[outputs], conv.bias[outputs]
        rows, columns = (round_up(count, GROUP_ALIGNMENT) - count for count in weight.shape[:2])
        weights.append(F.pad(weight, (0, 0, 0, 0, 0, 0 if is_depthwise else columns, 0, rows)))
        biases.append(F.pad(bias, (0, rows)))
    weight = torch.cat(weights)
    return build_conv(convs[0], weight, torch.cat(biases), len(weight) if is_depthwise else len(convs))


def merge_layers(streams: Sequence[Sequence[nn.Module]]) -> nn.Sequential:
    """Merge ``streams`` of convolutions and inverted residual blocks, layer by layer."""
    merged = nn.Sequential()
    for layers in zip(*streams, strict=True):
        if not isinstance(layers[0], InvertedResidual):
            merged.append(merge_convs(layers))
            continue
        block = copy.deepcopy(layers[0])
        for name, _ in layers[0].named_children():
            setattr(block, name, merge_convs([layer.get_submodule(name) for layer in layers]))
        merged.append(block)
    return merged
