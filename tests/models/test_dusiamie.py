import pytest
import torch

from models.dusiamie import DuSiamIE, Mife


def test_mife_equals_attention_over_each_axis_moved_to_the_front():
    torch.manual_seed(0)
    mife, x = Mife(8).eval(), torch.randn(2, 8, 5, 6) * 10
    mife.alpha.data = torch.tensor([0.5, -1.0, 2.0])
    expected, query = x.clone(), mife.query(x) / 16
    for axis, alpha in enumerate(mife.alpha, 1):
        m, q = x.movedim(axis, 1), query.movedim(axis, 1).flatten(2)
        attended = (q @ q.mT).sigmoid() @ m.flatten(2) / m.shape[1]
        expected += alpha * attended.view_as(m).movedim(1, axis)
    torch.testing.assert_close(mife(x), expected)


@pytest.mark.parametrize("config", [{}, {"mife": False}, {"lifa": False}, {"refiner_width": 8}])
def test_examples_in_a_batch_do_not_affect_each_other(config):
    torch.manual_seed(0)
    network = DuSiamIE(crop=96, **config).eval()
    crops, boxes = torch.rand(3, 4, 96, 96) * 255, torch.rand(3, 2, 4) / 2 + 0.1

    def table(rows):
        features, _ = network.extract_features(crops[rows, :3], crops[rows, 3:])
        memory = network.encode_template(
            features[0], features[0].flip(3), boxes[rows], crops[rows, :3, :40, :40]
        )
        return network.predict(features, *memory).table

    torch.testing.assert_close(table([0, 1, 2])[1:2], table([1]))
