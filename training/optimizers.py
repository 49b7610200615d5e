"""Selecting the parameters that a stage trains, and their optimizers."""

from collections import defaultdict
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from models.migration import get_format_1_name
from runtime.errors import UserError
from training.recipe import Stage

# Only DDFNet has these layers. The pattern is allowed for any model, so that one recipe can serve both.
OPTIONAL_PATTERNS = ("*_filter.*",)


class Muon(torch.optim.Optimizer):
    """Momentum with each kernel's update orthogonalized (Jordan et al. 2024), scaled to AdamW's size.

    PyTorch's own Muon takes no convolution kernels, and works in bfloat16, which is slow on most CPUs.
    """

    def __init__(self, groups: list[dict], decay: float) -> None:
        super().__init__(groups, {"lr": 0.0, "decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for shape, weights in by_shape.items():
                updates = torch.stack([self._apply_momentum(weight) for weight in weights]).flatten(2)
                updates = _orthogonalize(updates) * (0.2 * max(updates.shape[1:]) ** 0.5)
                for weight, update in zip(weights, updates):
                    weight -= torch.add(update.reshape(shape), weight, alpha=group["decay"]) * group["lr"]

    def _apply_momentum(self, weight: Any) -> Tensor:
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        return weight.grad.lerp(state["momentum"].lerp_(weight.grad, 0.08), 0.92)


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Approximate the nearest orthogonal matrix to each of ``matrices`` by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    x = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def _matches_pattern(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(get_format_1_name(name), pattern)


def check_rate_patterns(network: nn.Module, stage: Stage) -> None:
    """Raise if a pattern of ``stage.rates`` matches no parameter of ``network``."""
    names = [name for name, _ in network.named_parameters()]
    for pattern in stage.rates:
        if pattern not in OPTIONAL_PATTERNS and not any(_matches_pattern(name, pattern) for name in names):
            raise UserError(
                f"the rate pattern {pattern!r} of stage {stage.name!r} matches no parameter: write a glob "
                f"over names such as {names[0]} and {names[-1]}"
            )


def build_optimizers(
    network: nn.Module, stage: Stage, capturable: bool = False
) -> list[torch.optim.Optimizer]:
    """Freeze the parameters that ``stage`` does not train, and return optimizers for the rest.

    With ``capturable``, learning rates and step counts are tensors, so that a CUDA graph can update them.
    """
    members: dict[tuple[bool, float, float], list[nn.Parameter]] = defaultdict(list)
    for name, weight in network.named_parameters():
        rate = next((rate for pattern, rate in stage.rates.items() if _matches_pattern(name, pattern)), 0.0)
        weight.requires_grad_(rate > 0)
        if rate > 0:
            wide = weight.ndim > 1 and min(weight.shape[:2]) >= 16
            members[wide and stage.optimiser == "muon", rate, stage.decay * (weight.ndim > 1)].append(weight)
    groups: dict[bool, list[dict]] = defaultdict(list)
    for (orthogonal, rate, decay), weights in members.items():
        lr = weights[0].new_tensor(rate) if capturable else rate
        groups[orthogonal].append({"params": weights, "lr": lr, "peak": rate, "weight_decay": decay})
    optimizers: list[torch.optim.Optimizer] = [Muon(groups[True], stage.decay)] if groups[True] else []
    if groups[False] and stage.optimiser == "sgd":
        optimizers.append(torch.optim.SGD(groups[False], momentum=0.9))
    elif groups[False]:
        optimizers.append(
            torch.optim.AdamW(groups[False], betas=(0.9, 0.99), foreach=True, capturable=capturable)
        )
    return optimizers


def set_train_mode(network: nn.Module) -> None:
    """Set training mode, except that a frozen BatchNorm keeps its statistics."""
    network.train()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) and not module.weight.requires_grad:
            module.eval()


def set_learning_rates(optimizers: list[torch.optim.Optimizer], stage: Stage, step: int) -> None:
    """Set every learning rate to its value at ``step`` of the schedule of ``stage``."""
    positions, factors = np.array(stage.schedule).T
    factor = np.interp(
        (step + 0.5) / stage.steps, positions, np.log(factors) if stage.logarithmic else factors
    )
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            rate = group["peak"] * float(np.exp(factor) if stage.logarithmic else factor)
            group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate
