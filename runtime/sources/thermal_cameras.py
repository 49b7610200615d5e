"""USB thermal cameras: their capture formats, and unpacking their 16-bit counts."""

from typing import Callable, Dict, NamedTuple, Tuple

import numpy as np

from runtime.errors import UserError

_SENSOR_ROWS = {80: 60, 160: 120, 320: 256, 640: 512}  # By width: Lepton 2 and 3, Boson 320 and 640.
_MAX_TELEMETRY_ROWS = 4
_INFIRAY_ROWS, _INFIRAY_COLUMNS = 192, 256


def unpack_y16(buffer: np.ndarray) -> np.ndarray:
    """Return a Lepton's or Boson's counts without telemetry rows; ``buffer`` is a frame or flat bytes."""
    if buffer.dtype == np.uint16 or len(buffer) == 1 or buffer.shape[2:] == (2,):
        counts = np.frombuffer(buffer.tobytes(), "<u2", buffer.nbytes // 2)
        for width, rows in _SENSOR_ROWS.items():
            extra_rows, remainder = divmod(counts.size - width * rows, width)
            if not remainder and 0 <= extra_rows <= _MAX_TELEMETRY_ROWS:
                return _strip_telemetry(counts.reshape(-1, width), extra_rows)
    raise UserError(
        f"sent {buffer.dtype} frames of shape {buffer.shape} when asked for 16-bit Y16: "
        "check that `v4l2-ctl --list-formats-ext` lists Y16, or read its 8-bit image as uvc:DEVICE"
    )


def unpack_infiray(buffer: np.ndarray) -> np.ndarray:
    """Return the lower half of a P2 Pro's or TC001's ``buffer``: temperatures in 1/64 kelvin."""
    pixels = _INFIRAY_ROWS * _INFIRAY_COLUMNS
    if buffer.nbytes != 4 * pixels:
        raise UserError(
            f"sent frames of shape {buffer.shape} and not 256x384 YUYV: "
            "it may be another model; read its 8-bit image as uvc:DEVICE"
        )
    return np.frombuffer(buffer.tobytes(), "<u2")[pixels:].reshape(_INFIRAY_ROWS, _INFIRAY_COLUMNS)


def _strip_telemetry(counts: np.ndarray, rows: int) -> np.ndarray:
    """Remove the first or the last ``rows`` rows, whichever deviate more from the scene's median."""
    if not rows:
        return counts
    level = np.median(counts[len(counts) // 2])
    header, footer = (np.abs(end - level).mean() for end in (counts[:rows], counts[-rows:]))
    return counts[rows:] if header > footer else counts[:-rows]


class ThermalCamera(NamedTuple):
    """A camera type. ``size`` is the largest of its family; the driver selects the nearest supported one."""

    usb_id: str
    fourcc: str
    size: Tuple[int, int]
    unpack: Callable[[np.ndarray], np.ndarray]


_INFIRAY = ThermalCamera("0bda:5830", "YUYV", (_INFIRAY_COLUMNS, 2 * _INFIRAY_ROWS), unpack_infiray)
THERMAL_CAMERAS: Dict[str, ThermalCamera] = {
    "lepton": ThermalCamera("1e4e:0100", "Y16 ", (160, 120), unpack_y16),
    "boson": ThermalCamera("09cb:4007", "Y16 ", (640, 512), unpack_y16),
    "p2pro": _INFIRAY,
    "tc001": _INFIRAY,
}
