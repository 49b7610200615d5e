import pytest
import torch

from models.fusion import BRANCHES, UNITS, Fusion, FusionConfig


@pytest.fixture
def fusion():
    torch.manual_seed(0)
    module = Fusion(12, 4).double()
    for weight in module.parameters():
        weight.data.normal_(0, 0.4)
    return module


@pytest.mark.parametrize(
    ("branches", "units"), [(BRANCHES, UNITS), (("EI", "GEN"), UNITS), (BRANCHES, ("sae", "cae"))]
)
def test_the_folded_form_equals_the_papers(fusion, branches, units):
    maps, config = torch.randn(3, 24, 5, 7).double(), FusionConfig(branches, units, True, True)
    written, folded = fusion.run_unfolded(maps, config), fusion.run_folded(maps, fusion.fold_weights(config))
    assert written[0].abs().mean() > 0.01
    torch.testing.assert_close(folded, written, atol=1e-12, rtol=0)


def test_unused_branches_and_units_have_zero_gates(fusion):
    _, gates = fusion(torch.randn(8, 24, 5, 7).double(), FusionConfig(["SA"], ["sfu"], False, False))
    used = torch.zeros(6, 6, dtype=torch.bool)
    used[BRANCHES.index("SA"), 4:] = True
    assert gates[:, used].any()
    assert not gates[:, ~used].any()
