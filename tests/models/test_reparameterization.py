import pytest
import torch
from torch import nn

from models.serialization import build_network

RESNET = {"backbone": "resnet18", "shared_backbone": True, "routers": [8, 8]}
MOBILENET = {"backbone": "mobilenet", "shared_backbone": False, "routers": [8, 8, 8]}


@pytest.mark.parametrize(
    ("model", "config"),
    [
        ("dusiamie", {}),
        ("dusiamie", {"mife": False, "lifa": False}),
        ("dusiamie", {"channel_multiple": 16, "refiner_width": 16, "key_channels": 48}),
        ("ddfnet-lite", RESNET),
        ("ddfnet-lite", MOBILENET | {"branches": ["SA", "GEN"]}),
    ],
)
def test_fused_network_equals_the_written_form(model, config):
    torch.manual_seed(0)
    network = build_network(model, crop=96, **config).eval()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.running_var.uniform_(0.5, 2)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    crops, boxes = torch.rand(2, 4, 96, 96) * 255, torch.rand(2, 2, 4) / 2 + 0.1

    @torch.no_grad()
    def predict(form):
        features, _ = form.extract_features(crops[:, :3], crops[:, 3:])
        template = form.encode_template(features[0], features[0].flip(0), boxes, crops[:, :3, :40, :40])
        return form.predict(features, *template).raw

    expected = predict(network)
    assert expected.std() > 0.01
    torch.testing.assert_close(predict(network.fuse_layers()), expected, atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(predict(network), expected)
