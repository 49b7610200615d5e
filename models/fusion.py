"""DDFNet's dynamic disentangled fusion: six routed branches, their aggregation (AFM), enhancement (EFM).

A module's input and output is ``(B, 2 * C, H, W)``: the visible channels, then the thermal.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BRANCHES = ("TC", "EI", "SA", "OCC", "LR", "GEN")
UNITS = ("sae", "cae", "sfu")
GATES = (
    "visible spatial",
    "visible channel",
    "thermal spatial",
    "thermal channel",
    "SFU visible",
    "SFU thermal",
)

Pair = Sequence[Tensor]
FoldedWeights = dict[str, tuple[Tensor, ...]]


class FusionConfig(NamedTuple):
    """Which parts of a fusion module run. The training stages and the paper's ablations change it."""

    branches: Sequence[str]
    units: Sequence[str]
    afm: bool
    efm: bool


def pool_channels(x: Tensor) -> Tensor:
    """Concatenate the spatial mean and the spatial maximum of each channel."""
    return torch.cat([x.mean((2, 3)), x.amax((2, 3))], 1)


class Mlp(nn.Module):
    """Two fully connected layers."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.hidden(x).relu())


def build_router(inputs: int, hidden: int) -> Mlp:
    """Build a router whose gates start near 0. At exactly 0, its ReLU would pass no gradient."""
    layers = Mlp(inputs, hidden, 2)
    nn.init.zeros_(layers.output.weight)
    nn.init.constant_(layers.output.bias, 0.05)
    return layers


def activate_gate(x: Tensor) -> Tensor:
    """Apply a router's activation."""
    return x.tanh().relu()


class Scfu(nn.Module):
    """The weights of a spatial and channel fusion unit."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.sae = nn.Conv2d(channels, 1, 1)
        self.cae = nn.Linear(2 * channels, channels)
        self.router = build_router(2 * channels, hidden)


class Branch(nn.Module):
    """One attribute's branch as the paper writes it: an SCFU for each modality and a selective unit."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.visible, self.thermal = Scfu(channels, hidden), Scfu(channels, hidden)
        self.sfu = Mlp(2 * channels, hidden, 2 * channels)
        self.router = build_router(4 * channels, hidden)

    def forward(self, maps: Pair, units: Sequence[str]) -> tuple[list[Tensor], Tensor]:
        """Return the output for each modality, and six gates: each one's SAE and CAE, then the SFU's two."""
        pooled = [pool_channels(x) for x in maps]
        scfus = self.visible, self.thermal
        gates = [scfu.router(p) for scfu, p in zip(scfus, pooled)] + [self.router(torch.cat(pooled, 1))]
        routed = activate_gate(torch.cat(gates, 1)) * build_unit_mask(units, pooled[0])
        g = routed[..., None, None].split(1, 1)
        choice = self.sfu(pool_channels(maps[0] + maps[1])).view(-1, 2, maps[0].shape[1], 1, 1).softmax(1)
        selected = choice[:, 0] * maps[0] + choice[:, 1] * maps[1]
        outputs = [
            x * (g[2 * m] * scfu.sae(x).sigmoid() + g[2 * m + 1] * scfu.cae(p).sigmoid()[..., None, None])
            + g[4 + m] * selected
            for m, (x, p, scfu) in enumerate(zip(maps, pooled, scfus))
        ]
        return outputs, routed


def build_unit_mask(units: Sequence[str], like: Tensor) -> Tensor:
    """Return 1 for each of a branch's six gates that belongs to one of ``units``, else 0."""
    gate_units = "sae", "cae", "sae", "cae", "sfu", "sfu"
    return torch.cat([like.new_full((1,), unit in units) for unit in gate_units])


class Efm(nn.Module):
    """Enhances one modality with the aggregated map. It is initialized close to the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate, self.add = nn.Conv2d(channels, 1, 1), nn.Conv2d(channels, channels, 1)
        nn.init.zeros_(self.gate.weight)
        self.gate.bias = nn.Parameter(torch.tensor([4.0]))
        nn.init.normal_(self.add.weight, std=0.1 / channels**0.5)

    def forward(self, x: Tensor, aggregated: Tensor) -> Tensor:
        return x * self.gate(aggregated).sigmoid() + self.add(aggregated).relu()


class Fusion(nn.Module):
    """One module; it follows one backbone stage.

    Attributes:
        frozen_weights: The result of :meth:`fold_weights`, once the parameters no longer change.
    """

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.channels = channels
        self.frozen_weights: FoldedWeights | None = None
        self.branches = nn.ModuleDict({name: Branch(channels, hidden) for name in BRANCHES})
        self.afm = Mlp(channels, len(BRANCHES) * hidden, len(BRANCHES) * channels)
        self.efm = nn.ModuleList([Efm(channels), Efm(channels)])

    def forward(self, x: Tensor, config: FusionConfig) -> tuple[Tensor, Tensor]:
        """Return the fused maps, and the gates ``(B, branches, 6)``; those of unused branches are 0."""
        if config.afm and config.efm:
            fused, gates = self.run_folded(x, self.frozen_weights or self.fold_weights(config))
        else:
            fused, gates = self.run_unfolded(x, config)
        if len(config.branches) < len(BRANCHES):
            rows = dict(zip(config.branches, gates.split(1, 1)))
            unused = torch.zeros_like(gates[:, :1])
            gates = torch.cat([rows.get(name, unused) for name in BRANCHES], 1)
        return fused, gates

    def run_unfolded(self, x: Tensor, config: FusionConfig) -> tuple[Tensor, Tensor]:
        """Compute the module as the paper writes it, with a feature map for each branch."""
        maps = x.split(self.channels, 1)
        outputs, gates = zip(*(self.branches[name](maps, config.units) for name in config.branches))
        if config.afm:
            each = [visible + thermal for visible, thermal in outputs]
            logits = self.afm(_add_all(each).mean((2, 3))).view(-1, len(BRANCHES), self.channels)
            weights = torch.stack([logits[:, BRANCHES.index(name)] for name in config.branches], 1).softmax(1)
            added = [_add_all([y * weights[:, k, :, None, None] for k, y in enumerate(each)])] * 2
        else:
            added = [_add_all(column) for column in zip(*outputs)]
        fused = [efm(y, extra) if config.efm else y + extra for efm, y, extra in zip(self.efm, maps, added)]
        return torch.cat(fused, 1), torch.stack(gates, 1)

    def fold_weights(self, config: FusionConfig) -> FoldedWeights:
        """Stack the same layer of every branch and modality into one, for :meth:`run_folded`."""
        branches = [cast(Branch, self.branches[name]) for name in config.branches]
        c, count, like = self.channels, len(branches), self.afm.output.weight
        scfus = [branch.visible for branch in branches] + [branch.thermal for branch in branches]
        # Both first layers read [visible mean, visible max, thermal mean, thermal max, max of the sum].
        routers = [(r, pad) for b in branches for r, pad in _list_routers(b, c)]
        router_hidden = torch.cat([F.pad(router.hidden.weight, pad) for router, pad in routers])
        router_output, router_bias = _stack_block_diagonal([router.output for router, _ in routers])
        mask = build_unit_mask(config.units, like).repeat(count)
        sfu_hidden, sfu_hidden_bias = _stack_layers([branch.sfu.hidden for branch in branches])
        of_mean, of_max = sfu_hidden.split(c, 1)
        # A softmax across two modalities is the sigmoid of their difference.
        sfu_output = [
            t.unflatten(0, (count, 2, c)) for t in _stack_block_diagonal([b.sfu.output for b in branches])
        ]
        sfu_output = [(t - t.flip(1)).transpose(0, 1).flatten(0, 2) for t in sfu_output]
        # Maps the gates [branch, gate] to [SAE, CAE or SFU, modality, branch].
        columns = torch.eye(6 * count, dtype=like.dtype, device=like.device).view(-1, count, 6).unbind(2)
        selective = columns[4] + columns[5]
        cae_weight, cae_bias = _stack_layers([scfu.cae for scfu in scfus])
        afm_output = [
            torch.cat([t.split(c)[BRANCHES.index(name)] for name in config.branches] * 2)
            for t in (self.afm.output.weight, self.afm.output.bias)
        ]
        return {
            "router_hidden": (router_hidden, torch.cat([router.hidden.bias for router, _ in routers])),
            "router_output": (router_output * mask[:, None], router_bias * mask),
            "gate_layout": (
                torch.cat([columns[0], columns[2], columns[1], columns[3], selective, selective], 1),
            ),
            "sfu_hidden": (torch.cat([of_mean, 0 * of_mean] * 2 + [of_max], 1), sfu_hidden_bias),
            "sfu_output": tuple(sfu_output),
            "sae": _stack_layers([scfu.sae for scfu in scfus]),
            "cae": (cae_weight[..., None, None], cae_bias),
            "afm_output": tuple(afm_output),
            "efm_gate": _stack_layers([efm.gate for efm in self.efm]),
            "efm_add": _stack_layers([efm.add for efm in self.efm]),
        }

    def run_folded(self, x: Tensor, weights: FoldedWeights) -> tuple[Tensor, Tensor]:
        """Compute the values of :meth:`run_unfolded` with AFM and EFM, without a map for any branch.

        Every branch only rescales the two inputs, by a map and by a vector, so all of them together are one
        factor for each modality. Rank-4 tensors are ``(B, modality, branch or channel, ...)``.
        """

        def apply_linear(name: str, y: Tensor) -> Tensor:
            return F.linear(y, *weights[name])

        def apply_conv(name: str, y: Tensor, groups: int = 1) -> Tensor:
            weight, bias = weights[name]
            return F.conv2d(y, weight, bias, groups=groups)

        c, height, width = self.channels, int(x.shape[2]), int(x.shape[3])
        count, cells = len(weights["sae"][0]) // 2, height * width
        maps = x.reshape(-1, 2, c, cells)
        mean = maps.mean(3)
        pooled = torch.cat([mean, maps.amax(3)], 2).view(-1, 4 * c)
        statistics = torch.cat([pooled, maps.sum(1).amax(2)], 1)
        gates = activate_gate(apply_linear("router_output", apply_linear("router_hidden", statistics).relu()))
        sae_gate, cae_gate, sfu_gate = (gates @ weights["gate_layout"][0]).view(-1, 6, count, 1).split(2, 1)
        share = apply_linear("sfu_output", apply_linear("sfu_hidden", statistics).relu()).sigmoid()
        cae = apply_conv("cae", pooled.view(-1, 4 * c, 1, 1), 2).sigmoid()
        vectors = cae_gate * cae.reshape(-1, 2, count, c) + sfu_gate * share.view(-1, 2, count, c)
        spatial = sae_gate * apply_conv("sae", x, 2).sigmoid().reshape(-1, 2, count, cells)
        # Scaling before the product keeps its sums inside FP16's range.
        means = (spatial * (1 / cells)) @ maps.transpose(2, 3) + vectors * mean.view(-1, 2, 1, c)
        logits = apply_linear("afm_output", self.afm.hidden(means.sum((1, 2))).relu())
        shares = logits.view(-1, 2, count, c).softmax(2).to(maps.dtype)
        factors = shares.transpose(2, 3) @ spatial + (shares * vectors).sum(2).view(-1, 2, c, 1).to(
            maps.dtype
        )
        aggregated = (maps * factors).sum(1).view(-1, c, height, width)
        gated = maps * apply_conv("efm_gate", aggregated).sigmoid().reshape(-1, 2, 1, cells)
        fused = gated.reshape(-1, 2 * c, height, width) + apply_conv("efm_add", aggregated).relu()
        return fused, gates.view(-1, count, 6)


def _add_all(tensors: Sequence[Tensor]) -> Tensor:
    return sum(tensors[1:], tensors[0])


def _list_routers(branch: Branch, channels: int) -> list[tuple[Mlp, tuple[int, int]]]:
    """Return each router of ``branch`` with the padding that aligns its inputs to the pooled statistics."""
    return [
        (branch.visible.router, (0, 3 * channels)),
        (branch.thermal.router, (2 * channels, channels)),
        (branch.router, (0, channels)),
    ]


def _stack_layers(layers: Sequence[Any]) -> tuple[Tensor, Tensor]:
    return torch.cat([layer.weight for layer in layers]), torch.cat([layer.bias for layer in layers])


def _stack_block_diagonal(layers: Sequence[nn.Linear]) -> tuple[Tensor, Tensor]:
    return torch.block_diag(*(layer.weight for layer in layers)), torch.cat([layer.bias for layer in layers])
