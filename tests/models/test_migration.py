"""Weights of format 1 give the outputs that the release that wrote them gave."""

import json
import zlib

import numpy as np
import pytest
import safetensors.torch
import torch

from calibration.reference import load_reference, predict_reference
from models.migration import get_format_1_name
from models.serialization import build_network, load_network
from models.torch_backend import TorchBackend
from runtime.bundle import load_bundle
from tests.fixtures import FORMAT_1


def test_dusiamie_weights_reproduce_their_bundles_reference():
    network, reference = load_network(FORMAT_1 / "dusiamie.safetensors"), load_reference(FORMAT_1 / "bundle")
    np.testing.assert_allclose(
        list(predict_reference(TorchBackend(network), reference)), reference["prediction"], atol=1e-4
    )
    assert network.tracking == load_bundle(str(FORMAT_1 / "bundle")).tracking
    assert network.tracking["search_area_factor"] == 3.45
    assert network.tracking["paper"]["enable_redetection"] is False


@pytest.mark.parametrize("model", ["ddfnet-lite", "ddfnet"])
def test_ddfnet_weights_reproduce_recorded_outputs(model, tmp_path):
    """Each tensor is seeded by its format-1 name, so a wrong name changes the outputs."""
    recorded = json.loads((FORMAT_1 / "ddfnet.json").read_text())[model]
    config = recorded["metadata"]["config"] | {"shared_backbone": False}
    state = {get_format_1_name(k): v for k, v in build_network(model, **config).state_dict().items()}
    for name, value in state.items():
        if value.is_floating_point() and "running" not in name and "gain" not in name:
            samples = np.random.RandomState(zlib.crc32(name.encode())).randn(*value.shape)
            value.copy_(torch.from_numpy(samples) * (value[0].numel() if value.ndim > 1 else 4) ** -0.5)
    safetensors.torch.save_file(
        state, tmp_path / "old.safetensors", {"tracker": json.dumps(recorded["metadata"])}
    )
    network = load_network(tmp_path / "old.safetensors")
    crops = torch.from_numpy(np.random.RandomState(0).rand(2, 4, network.crop, network.crop)).float() * 255
    with torch.no_grad():
        (features,), _ = network.extract_features(crops[:, :3], crops[:, 3:])
        template = network.encode_template(features[:1], features[1:], torch.full((1, 2, 4), 0.4), None)
        prediction = network.predict([features[1:]], *template)
    assert prediction.raw[0].tolist() == pytest.approx(recorded["scores"], abs=1e-4)
    assert prediction.table[0, 1:, 0].tolist() == pytest.approx(recorded["box"], abs=1e-4)
