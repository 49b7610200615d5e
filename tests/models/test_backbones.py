import pytest
import torch
from torch import nn

from models.backbones import Stem


@pytest.mark.parametrize("channels", [3, 1])
def test_the_stem_folds_in_normalisation_channel_order_and_batch_norm(channels):
    torch.manual_seed(0)
    mean, std = (0.48, 0.45, 0.4), (0.23, 0.22, 0.21)
    original = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8)).eval()
    for value in (original[1].running_mean, original[1].running_var, original[1].weight, original[1].bias):
        value.data.uniform_(0.5, 2)
    stem = Stem(channels, 8, 3, mean, std)
    stem.load_pretrained(original.state_dict(), "0", "1", 1e-5)
    bgr = torch.rand(1, channels, 16, 16) * 255
    rgb = (bgr.flip(1) / 255 - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)
    torch.testing.assert_close(stem(bgr)[..., 1:, 1:], original(rgb)[..., 1:, 1:], atol=1e-4, rtol=1e-4)
