import numpy as np

from runtime import Result
from runtime.rig import Rig
from runtime.sources import Frame
from runtime.visualization.drawing import GREEN, RED, FrameRenderer

FRAME = Frame(np.zeros((480, 640, 3), np.uint8), np.zeros((120, 160), np.uint16))
RESULT = Result((100, 200, 60, 40), 0.9, False)


def compute_centroid(panel, color):
    rows, columns = np.nonzero((panel == color).all(2))
    return columns.mean(), rows.mean()


def test_thermal_box_is_drawn_through_the_rig():
    rig = Rig(np.array([[0.25, 0, 10], [0, 0.25, 0], [0, 0, 1]]), (640, 480), (160, 120))
    color, thermal = np.hsplit(FrameRenderer(FRAME, rig).draw(FRAME, RESULT, 30), 2)
    assert np.allclose(
        [compute_centroid(color, GREEN), compute_centroid(thermal, GREEN)], [(130, 220), (171, 221)], atol=1.5
    )
    assert not FRAME.visible.any()


def test_image_keeps_its_size_when_cameras_change():
    renderer = FrameRenderer(FRAME, None)
    for frame in (Frame(None, FRAME.thermal), Frame(np.zeros((960, 1280), np.uint8), None)):
        image = renderer.draw(frame, RESULT._replace(lost=True), None)
        assert image.shape == (480, 1280, 3) and (image == RED).all(2).any()
