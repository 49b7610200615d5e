import pytest
import torch

from models.serialization import build_network, get_shipped_weights, load_network, save_network
from runtime.errors import UserError


def test_round_trip_keeps_weights_config_and_settings(tmp_path):
    network = build_network("ddfnet-lite", layers=[3], efm=False)
    network.tracking["window_influence"] = 0.11
    save_network(network, tmp_path / "a.safetensors")
    loaded = load_network(tmp_path / "a.safetensors")
    assert (loaded.name, loaded.config, loaded.tracking) == (network.name, network.config, network.tracking)
    torch.testing.assert_close(loaded.state_dict(), network.state_dict())


def test_a_newer_file_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("models.serialization.FORMAT", 3)
        save_network(build_network("dusiamie"), tmp_path / "a.safetensors")
    with pytest.raises(UserError, match="newer release"):
        load_network(tmp_path / "a.safetensors")


def test_a_truncated_file_is_refused(tmp_path):
    (tmp_path / "a.safetensors").write_bytes(get_shipped_weights("dusiamie").read_bytes()[:50_000])
    with pytest.raises(UserError, match="damaged"):
        load_network(tmp_path / "a.safetensors")


def test_full_ddfnet_says_how_to_get_weights():
    with pytest.raises(UserError, match="train or import"):
        get_shipped_weights("ddfnet")
