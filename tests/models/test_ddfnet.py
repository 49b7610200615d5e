import pytest
import torch

from models.predictor import Attention, MapNorm
from models.serialization import build_network
from runtime.errors import UserError


def test_the_full_size_has_the_parameters_of_two_resnets_the_branches_and_tomp():
    with torch.device("meta"):
        count = sum(weight.numel() for weight in build_network("ddfnet").parameters())
    assert count == pytest.approx(85e6, rel=0.02)


def test_duplicate_dynamic_template_is_masked():
    torch.manual_seed(0)
    network = build_network("ddfnet-lite").eval()
    first, now = torch.randn(2, 1, 100, network.config["width"])
    memory, mask = network.encode_template(first, first, torch.full((1, 2, 4), 0.4), None)
    alone = network.predictor.predict_model(memory[:, :100], now, None)
    torch.testing.assert_close(network.predictor.predict_model(memory, now, mask), alone, atol=1e-4, rtol=0)
    assert not network.encode_template(first, now, torch.full((1, 2, 4), 0.4), None)[1].any()


def test_the_one_query_shortcut_equals_full_attention():
    torch.manual_seed(0)
    attention, tokens, position = Attention(16, 4), torch.randn(3, 10, 16), torch.randn(10, 16)
    keyed = tokens + position
    for weight in attention.parameters():
        weight.data.normal_(0, 0.3)
    expected = attention(tokens, position, None)[:, :1]
    torch.testing.assert_close(attention.attend_one_query(keyed[:, :1], keyed, tokens, None), expected)


def test_map_norm_is_group_norm_with_one_group():
    x = torch.randn(2, 8, 5, 5) * 3 + 1
    torch.testing.assert_close(MapNorm(8)(x), torch.nn.functional.group_norm(x, 1))


@pytest.mark.parametrize("config", [{"branches": ["GENERAL"]}, {"efn": False}])
def test_a_misspelt_setting_is_refused(config):
    with pytest.raises(UserError, match="GENERAL|efn"):
        build_network("ddfnet-lite", **config)
