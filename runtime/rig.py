"""A rig: the mapping from the color camera's pixels to the thermal camera's."""

import json
from pathlib import Path
from typing import Any, NamedTuple, Tuple

import numpy as np

from runtime.errors import UserError, check_format_version
from runtime.utils.files import write_atomically
from runtime.utils.tables import read_text

FORMAT = 1
Size = Tuple[int, int]


def get_image_size(image: np.ndarray) -> Size:
    """Return the width and height of ``image``."""
    return image.shape[1], image.shape[0]


def build_scaling_matrix(source: Size, target: Size) -> np.ndarray:
    """Return the 3x3 matrix from pixel indices at size ``source`` to those at size ``target``."""
    x, y = target[0] / source[0], target[1] / source[1]
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def project_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply the 3x3 ``matrix`` to (N, 2) ``points``."""
    homogeneous = points @ matrix[:, :2].T + matrix[:, 2]
    return homogeneous[:, :2] / homogeneous[:, 2:]


class Rig(NamedTuple):
    """A homography from visible to thermal pixel indices, and the frame sizes that it was measured at."""

    homography: np.ndarray
    visible_size: Size
    thermal_size: Size

    def get_homography(self, visible_size: Size, thermal_size: Size) -> np.ndarray:
        """Return the homography rescaled to these frame sizes, each ``(width, height)``."""
        return (
            build_scaling_matrix(self.thermal_size, thermal_size)
            @ self.homography
            @ build_scaling_matrix(visible_size, self.visible_size)
        )


# The rig of two cameras with the same view, at any sizes.
ALIGNED = Rig(np.eye(3), (1, 1), (1, 1))


def save_rig(rig: Rig, path: Path) -> None:
    """Write ``rig`` to ``path`` atomically."""
    fields = {
        "format": FORMAT,
        "visible_size": rig.visible_size,
        "thermal_size": rig.thermal_size,
        "homography": rig.homography.tolist(),
    }
    lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in fields.items())
    write_atomically(Path(path), f"{{\n{lines}\n}}\n".encode())


def load_rig(path: Path) -> Rig:
    """Read a rig file."""
    try:
        fields = json.loads(read_text(path))
        check_format_version(path, int(fields["format"]), FORMAT)
        homography = np.array(fields["homography"], float).reshape(3, 3)
        if not np.isfinite(homography).all() or np.linalg.matrix_rank(homography) < 3:
            raise ValueError("the homography has no inverse")
        return Rig(homography, _parse_size(fields["visible_size"]), _parse_size(fields["thermal_size"]))
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        cause = f"no {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{path} is not a rig file ({cause}): make one with `python -m runtime.align`"
        ) from None


def _parse_size(field: Any) -> Size:
    width, height = map(int, field)
    if min(width, height) < 1:
        raise ValueError(f"a frame size of {width}x{height}")
    return width, height
