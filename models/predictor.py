"""ToMP's model predictor: a transformer from labelled memory frames to a target model, and its heads."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.base import get_cell_centers


def build_position_encoding(grid: int, width: int) -> Tensor:
    """Return ``(cells, width)``: sines, then cosines, of column and row at ``width / 4`` frequencies."""
    depth = width // 4
    frequencies = torch.arange(1, depth + 1) * math.pi / depth
    angles = (get_cell_centers(grid).T[:, None] * grid * frequencies[:, None]).flatten(1)
    return torch.cat([angles.sin(), angles.cos()], 1)


def compute_gaussian_label(offset: Tensor, sigma: float) -> Tensor:
    """Return each cell's target score from its ``(B, 2, cells)`` ``offset`` to the target."""
    return ((offset * offset).sum(1) * (-0.5 / sigma**2)).exp()


def build_projection(inputs: int, outputs: int) -> nn.Linear:
    """Build a linear layer with Xavier-uniform weights and a zero bias."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Attention(nn.Module):
    """Multi-head attention. Keys start equal to queries, so similar tokens attend to each other."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.depth = heads, width // heads
        self.query, self.key, self.value, self.output = (build_projection(width, width) for _ in range(4))
        self.key.load_state_dict(self.query.state_dict())

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.view(-1, int(x.shape[1]), self.heads, self.depth).transpose(1, 2)

    def forward(self, tokens: Tensor, position: Tensor, mask: Tensor | None) -> Tensor:
        """Self-attention of ``tokens``. ``position`` is added to the inputs of the queries and the keys."""
        # One product serves all three projections. Scaling the queries first avoids FP16 overflow.
        scale, length = self.depth**-0.5, len(position)
        weight = torch.cat([self.query.weight * scale, self.key.weight, self.value.weight])
        offsets = [self.query(position) * scale, self.key(position), self.value(0 * position)]
        projected = tokens @ weight.T
        projected = (projected + torch.cat(offsets, 1)).view(-1, length, 3 * self.heads, self.depth)
        queries, keys, values = projected.transpose(1, 2).split(self.heads, 1)
        logits = queries @ keys.transpose(2, 3)
        weights = (logits if mask is None else logits + mask[:, None]).softmax(-1)
        return self.output((weights @ values).transpose(1, 2).flatten(2))

    def attend_one_query(self, query: Tensor, keyed: Tensor, tokens: Tensor, mask: Tensor | None) -> Tensor:
        """One query attends to all tokens. The projections move to its side, so no token is projected."""
        width = self.heads * self.depth
        by_head = (self.heads, self.depth, width)
        probes = self._split_heads(self.query(query) * self.depth**-0.5) @ self.key.weight.view(by_head)
        logits = probes.view(-1, self.heads, width) @ keyed.transpose(1, 2)
        mixed = (logits if mask is None else logits + mask).softmax(-1) @ tokens
        values = mixed[:, :, None] @ self.value.weight.view(by_head).transpose(1, 2)
        return self.output(values.view(-1, 1, width) + self.value.bias)


class Layer(nn.Module):
    """Attention and a feed-forward block, each added to its input and then normalized."""

    def __init__(self, width: int, heads: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.attention = Attention(width, heads)
        self.linear1, self.linear2 = build_projection(width, hidden), build_projection(hidden, width)
        self.attention_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def _add_and_feed_forward(self, x: Tensor, attended: Tensor) -> Tensor:
        x = self.attention_norm(x + self.dropout(attended))
        return self.output_norm(x + self.dropout(self.linear2(self.dropout(self.linear1(x).relu()))))


class EncoderLayer(Layer):
    """Mixes the tokens of all frames."""

    def forward(self, tokens: Tensor, position: Tensor, mask: Tensor | None) -> Tensor:
        return self._add_and_feed_forward(tokens, self.attention(tokens, position, mask))


class DecoderLayer(Layer):
    """Refines the one token that becomes the target model. Its self-attention is two projections."""

    def __init__(self, width: int, heads: int, hidden: int, dropout: float) -> None:
        super().__init__(width, heads, hidden, dropout)
        self.self_value, self.self_output = build_projection(width, width), build_projection(width, width)
        self.self_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, code: Tensor, keyed: Tensor, tokens: Tensor, mask: Tensor | None) -> Tensor:
        x = self.self_norm(x + self.dropout(self.self_output(self.self_value(x))))
        return self._add_and_feed_forward(x, self.attention.attend_one_query(x + code, keyed, tokens, mask))


class MapNorm(nn.Module):
    """GroupNorm with one group, written as LayerNorm: TensorRT's plugin for GroupNorm needs cuDNN."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        channels, height, width = (int(n) for n in x.shape[1:])
        weight, bias = (
            p[:, None].expand(channels, height * width).flatten() for p in (self.weight, self.bias)
        )
        flat = F.layer_norm(x.reshape(-1, 1, len(weight)), [channels * height * width], weight, bias)
        return flat.view(-1, channels, height, width)


class Predictor(nn.Module):
    """Labels memory frames, predicts a target model from them, and applies it to the current frame."""

    centers: Tensor
    box_scale: Tensor
    position: Tensor

    def __init__(
        self, grid: int, width: int, heads: int, hidden: int, depths: list[int], dropout: float, sigma: float
    ) -> None:
        """``depths`` counts the encoder's layers, the decoder's, and the box tower's."""
        super().__init__()
        self.grid, self.width, self.sigma = grid, width, sigma
        self.register_buffer("centers", F.pad(get_cell_centers(grid), (0, 0, 0, 2)), persistent=False)
        self.register_buffer("box_scale", torch.tensor([[-1], [-1], [0.5], [0.5]]), persistent=False)
        self.register_buffer("position", build_position_encoding(grid, width).repeat(3, 1), persistent=False)
        self.foreground, self.search_embedding = (
            nn.Parameter(torch.randn(width)),
            nn.Parameter(torch.zeros(width)),
        )
        self.box_encoder = nn.Sequential(
            *(nn.Conv1d(4, width // 4, 1), nn.BatchNorm1d(width // 4), nn.ReLU()),
            *(nn.Conv1d(width // 4, width, 1), nn.BatchNorm1d(width), nn.ReLU()),
            nn.Conv1d(width, width, 1),
        )
        self.encoder = nn.ModuleList(EncoderLayer(width, heads, hidden, dropout) for _ in range(depths[0]))
        self.decoder = nn.ModuleList(DecoderLayer(width, heads, hidden, dropout) for _ in range(depths[1]))
        self.decoder_norm = nn.LayerNorm(width)
        self.score_filter, self.box_filter = build_projection(width, width), build_projection(width, width)
        nn.init.normal_(self.score_filter.weight, std=0.1 / width)
        self.tower = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(depths[2]))
        self.tower_norm = nn.ModuleList(MapNorm(width) for _ in range(depths[2]))
        self.output_conv = nn.Conv2d(width, 4, 3, padding=1)
        self.output_conv.bias = nn.Parameter(torch.full((4,), -2.0))

    def encode_labels(self, tokens: Tensor, box: Tensor) -> Tensor:
        """Add to a template's ``tokens`` the target's position and each cell's distances to ``box``."""
        offset, half = (box[:, :, None] * self.box_scale + self.centers).split(2, 1)
        score = compute_gaussian_label(offset, self.sigma / self.grid)[..., None]
        edges = self.box_encoder(torch.cat([half + offset, half - offset], 1))
        return tokens + score * self.foreground + edges.transpose(1, 2)

    def predict_model(self, memory: Tensor, tokens: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the encoded search crop ``(B, cells, width)`` and the target model ``(B, 1, width)``."""
        template_length = int(memory.shape[1])
        embedding = F.pad(self.search_embedding.expand(self.grid**2, -1), (0, 0, template_length, 0))
        x = torch.cat([memory, tokens], 1) + embedding
        position = self.position[: int(x.shape[1])]
        for layer in self.encoder:
            x = layer(x, position, mask)
        keyed, target = x + position, x.new_zeros(len(x), 1, self.width)
        for layer in self.decoder:
            target = layer(target, self.foreground, keyed, x, mask)
        return x[:, template_length:], self.decoder_norm(target)

    def predict_scores(self, encoded: Tensor, target: Tensor) -> Tensor:
        """Return ``(B, cells)`` scores, which regress the Gaussian label."""
        return (encoded @ self.score_filter(target).transpose(1, 2)).flatten(1).float()

    def predict_distances(self, encoded: Tensor, target: Tensor) -> Tensor:
        """Return ``(B, 4, cells)`` distances from each cell to the left, top, right and bottom edges."""
        x = encoded * (encoded @ self.box_filter(target).transpose(1, 2))
        x = x.view(-1, self.grid, self.grid, self.width).permute(0, 3, 1, 2)
        for conv, norm in zip(self.tower, self.tower_norm):
            x = norm(conv(x)).relu()
        # No edge lies seven crops away; the bound keeps the exponential finite in FP16.
        return self.output_conv(x).float().flatten(2).clamp(max=2).exp()
