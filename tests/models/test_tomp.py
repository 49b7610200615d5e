"""Importing a checkpoint that is built here from PyTorch's own layers, under ToMP's key names."""

import sys
import types

import pytest
import torch
from torch import nn

from models.backbones import FrozenNormConv, ResNet
from models.tomp import ddfnet_from_tomp
from runtime.errors import UserError


class Touch:
    """Unpickling this would create a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.fixture(scope="module")
def head():
    torch.manual_seed(0)
    transformer = nn.Transformer(256, 8, 6, 6, 2048, batch_first=True)
    transformer.encoder.norm = None
    for weight in transformer.parameters():
        weight.data += torch.randn_like(weight) * 0.02
    code = [nn.Conv1d(4, 64, 1), nn.BatchNorm1d(64), nn.ReLU(), nn.Conv1d(64, 256, 1), nn.BatchNorm1d(256)]
    tower = [
        part for _ in range(4) for part in (nn.Conv2d(256, 256, 3, 1, 1), nn.GroupNorm(1, 256), nn.ReLU())
    ]
    predictor = {
        "transformer": transformer,
        "box_encoding": nn.Sequential(*code, nn.ReLU(), nn.Conv1d(256, 256, 1)),
        "query_embed_fg": nn.Embedding(1, 256),
    }
    boxes = {
        "linear": nn.Linear(256, 256),
        "tower": nn.Sequential(*tower),
        "bbreg_layer": nn.Conv2d(256, 4, 3, 1, 1),
    }
    parts = {
        "feature_extractor": nn.Sequential(nn.Conv2d(1024, 256, 3, bias=False)),
        "filter_predictor": nn.ModuleDict(predictor),
        "classifier": nn.ModuleDict({"linear": nn.Linear(256, 256)}),
        "bb_regressor": nn.ModuleDict(boxes),
    }
    return nn.ModuleDict(parts).eval()


@pytest.fixture(scope="module")
def state(head):
    state, backbone = head.state_dict(prefix="head."), ResNet(3, 50)
    convs = [module for module in backbone.modules() if isinstance(module, FrozenNormConv)]
    for module, (conv, norm) in zip(convs, backbone.get_layer_names()):
        state[f"feature_extractor.{conv}.weight"] = module.weight.data
        state |= nn.BatchNorm2d(module.out_channels).state_dict(prefix=f"feature_extractor.{norm}.")
    return state


def test_the_imported_predictor_computes_what_the_checkpoints_layers_do(head, state, tmp_path):
    settings = type("Settings", (), {"__module__": "ltr.admin.settings"})
    with pytest.MonkeyPatch.context() as patch:
        for name in ("ltr", "ltr.admin", "ltr.admin.settings"):
            patch.setitem(sys.modules, name, types.SimpleNamespace(Settings=settings))
        torch.save({"net": state, "settings": settings()}, tmp_path / "t.pth.tar")
    network = ddfnet_from_tomp(tmp_path / "t.pth.tar")
    predictor, reference = network.predictor, head.filter_predictor.transformer
    predictor.position.zero_()
    predictor.foreground.data.zero_()
    tokens = torch.randn(1, 334, 256)
    encoded, target = predictor.predict_model(tokens[:, :10], tokens[:, 10:], None)
    expected = reference.encoder(tokens)
    torch.testing.assert_close(encoded, expected[:, 10:], atol=1e-3, rtol=0)
    torch.testing.assert_close(target, reference.decoder(torch.zeros(1, 1, 256), expected), atol=1e-3, rtol=0)
    boxes = head.bb_regressor
    gated = (encoded * (encoded @ boxes.linear(target).mT)).mT.view(1, 256, 18, 18)
    edges = boxes.bbreg_layer(boxes.tower(gated)).exp().flatten(2)
    torch.testing.assert_close(predictor.predict_distances(encoded, target), edges, atol=1e-2, rtol=0)
    kernel = state["feature_extractor.layer3.5.conv3.weight"]
    torch.testing.assert_close(network.thermal.stages[2][5].conv3.weight.data, kernel)


def test_code_in_a_checkpoint_is_not_run(tmp_path):
    torch.save({"net": {}, "settings": Touch(tmp_path / "ran")}, tmp_path / "t.pth.tar")
    with pytest.raises(UserError, match="not a ToMP-50 checkpoint"):
        ddfnet_from_tomp(tmp_path / "t.pth.tar")
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_in_the_old_format_is_told_how_to_convert(tmp_path):
    torch.save({"net": {}}, tmp_path / "old.pth.tar", _use_new_zipfile_serialization=False)
    with pytest.raises(UserError, match="write it again"):
        ddfnet_from_tomp(tmp_path / "old.pth.tar")
