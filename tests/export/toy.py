"""A tiny network that is unlike DuSiamIE: a LayerNorm, a diagnostic output and no thumbnail."""

import torch
from torch import nn

from models.base import Network, Prediction
from models.dusiamie import DuSiamIE


class Toy(Network):
    name = "toy"
    template_names = ("kernel",)
    sensitive = {"fp16": ("norm",), "int8": ("norm", "output_conv")}

    def __init__(self, transform=lambda x: x):
        super().__init__()
        torch.manual_seed(0)
        self.config, self.tracking = {}, dict(DuSiamIE().tracking)
        self.crop, self.uses_thumbnail, self.transform = 64, False, transform
        self.stem, self.norm, self.output_conv = nn.Conv2d(4, 8, 16, 16), nn.LayerNorm(8), nn.Conv2d(8, 5, 1)

    def fuse_layers(self):
        return self

    def extract_features(self, visible, thermal):
        features = self.transform(self.stem(torch.cat([visible, thermal], 1) / 255))
        return [self.norm(features.flatten(2).transpose(1, 2))], {"gates": features.mean(2).sigmoid()}

    def encode_template(self, first, recent, boxes, thumbnail):
        return ((first + 2 * recent).transpose(1, 2) @ first * boxes.mean() / 64,)

    def predict(self, features, kernel):
        raw = self.output_conv((features[0] @ kernel).transpose(1, 2).reshape(1, 8, 4, 4)).flatten(2)
        return Prediction(raw[:, 0], raw.sigmoid())
