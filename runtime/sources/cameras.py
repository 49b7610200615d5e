"""Opening USB, CSI and network cameras by name."""

import os
import re
from pathlib import Path
from typing import Any, Callable, Dict, Generator, Iterable, Iterator, NamedTuple, Optional

import cv2
import numpy as np

from runtime.errors import UserError
from runtime.sources.capture import (
    TIMEOUT_SECONDS,
    encode_fourcc,
    has_gstreamer,
    is_v4l2_busy,
    open_ffmpeg,
    open_gstreamer,
)
from runtime.sources.image_io import MAX_SIDE
from runtime.sources.thermal_cameras import THERMAL_CAMERAS, ThermalCamera
from runtime.sources.timeout import read_with_timeout
from runtime.utils.system import ROOT, is_jetson
from runtime.utils.urls import encode_url, redact_credentials

_KINDS = "|".join(["uvc", *THERMAL_CAMERAS])
_USB = re.compile(rf"(?:(?P<kind>{_KINDS}):(?://)?|(?=/dev/(?:video|v4l/)))(?P<device>[^?]*)\??(?P<query>.*)")
_CSI = re.compile(r"csi://(?P<sensor>\d+)/?(?:\?(?P<query>.*))?")
_NETWORK = ("rtsp://", "rtsps://", "http://", "https://")
_NETWORK_FIX = "check the address, the user name and the password"
_OPTION_LIMITS = {"width": MAX_SIDE, "height": MAX_SIDE, "fps": 1000, "flip": 7}
_FROM_NVMM = "video/x-raw,format=BGRx"
_EXPOSURE_WARMUP_FRAMES = 8  # A color camera's first frames are dark while its exposure settles.
_INVALID_THERMAL_FRAMES = 2  # A PureThermal's first frames can be empty or truncated.
_FIRST_FRAME_TIMEOUT_SECONDS = 15  # Covers opening the stream and waiting for a key frame.


class Camera(NamedTuple):
    """A live source.

    Attributes:
        name: Its name in messages.
        connect: Opens the camera and yields a new array per image until it disconnects. It is called
            again after that, and raises ``UserError`` if the camera cannot be opened.
    """

    name: str
    connect: Callable[[], Iterable[np.ndarray]]


def find_camera(source: str, root: Path = ROOT) -> Optional[Camera]:
    """Return the unopened camera that ``source`` names; None if it is a file path."""
    name = redact_credentials(source)
    usb = _USB.fullmatch(source) or _USB.fullmatch(os.path.realpath(source))  # udev rules make links.
    csi = _CSI.fullmatch(source)
    if source.lower().startswith(_NETWORK):
        return Camera(name, lambda: _open_network_camera(encode_url(source), is_jetson(root)))
    if csi:
        elements = build_csi_elements(
            int(csi["sensor"]), **_parse_options(name, csi["query"], "width height fps flip")
        )
        return Camera(name, lambda: _open_csi_camera(elements, root))
    if usb:
        options = _parse_options(name, usb["query"], "width height fps")
        device = _find_persistent_path(root / os.path.abspath(usb["device"]).lstrip("/"), root)
        thermal = THERMAL_CAMERAS.get(usb["kind"]) if usb["kind"] else _identify_thermal_camera(device, root)
        return Camera(name, lambda: _open_usb_camera(device, thermal, options))
    if re.match(r"\w+://", source):
        raise UserError(
            f"{name} is not a known camera type: use /dev/videoN, csi://N, rtsp://HOST/PATH or http://"
        )
    return None


def build_csi_elements(
    sensor: int, width: int = 1280, height: int = 720, fps: int = 30, flip: int = 0
) -> str:
    """Return the GStreamer elements that read a CSI camera through Argus."""
    return (
        f"nvarguscamerasrc sensor-id={sensor} "
        f"! video/x-raw(memory:NVMM),width={width},height={height},framerate={fps}/1 "
        f"! nvvidconv flip-method={flip} ! {_FROM_NVMM}"
    )


def build_rtsp_elements(url: str) -> str:
    """Return the GStreamer elements that decode ``url``. Percent-encoding keeps it inside the quotes."""
    return (
        f'rtspsrc location="{encode_url(url)}" protocols=tcp latency=0 tcp-timeout={TIMEOUT_SECONDS}000000 '
        "! application/x-rtp,media=video ! decodebin"
    )


def _parse_options(name: str, query: Optional[str], allowed: str) -> Dict[str, int]:
    options = {}
    for field in filter(None, re.split("[&,]", query or "")):
        key, _, value = field.partition("=")
        if key not in allowed.split():
            raise UserError(f"{name}: unknown option {key!r}; use {allowed.replace(' ', ', ')}")
        if not value.isdecimal() or int(value) > _OPTION_LIMITS[key]:
            raise UserError(f"{name}: give {key} as an integer up to {_OPTION_LIMITS[key]}")
        options[key] = int(value)
    if ("width" in options) != ("height" in options):  # OpenCV applies a size only once it has both.
        raise UserError(f"{name}: give width and height together, as in ?width=1280&height=720")
    return options


def _find_persistent_path(device: Path, root: Path) -> Path:
    """Return the /dev/v4l link of ``device``, which survives a reconnection under another number."""
    links = sorted((root / "dev/v4l").glob("by-*/*"))
    return next((link for link in links if link.resolve() == device.resolve()), device)


def _identify_thermal_camera(device: Path, root: Path) -> Optional[ThermalCamera]:
    """Return the thermal camera type that has the USB ID of ``device``."""
    usb = (root / "sys/class/video4linux" / device.resolve().name / "device").resolve().parent
    if not (usb / "idVendor").exists():
        return None
    usb_id = ":".join((usb / part).read_text().strip() for part in ("idVendor", "idProduct"))
    return next((camera for camera in THERMAL_CAMERAS.values() if camera.usb_id == usb_id), None)


def _open_usb_camera(
    device: Path, thermal: Optional[ThermalCamera], options: Dict[str, int]
) -> Iterator[np.ndarray]:
    if not device.exists():
        raise UserError(
            "does not exist: plug it in, see `ls /dev/video*`, and in Docker pass it with --device"
        )
    if not os.access(device, os.R_OK | os.W_OK):
        raise UserError("permission denied: run `sudo usermod -aG video $USER` and log in again")
    if is_v4l2_busy(device):
        raise UserError(f"is in use by another program: close it; `fuser -v {device.resolve()}` names it")
    capture = cv2.VideoCapture(str(device.resolve()), cv2.CAP_V4L2)
    if thermal:
        options = {"width": thermal.size[0], "height": thermal.size[1], **options}
    if thermal or "width" in options:  # USB 2 carries large frames at full rate only as MJPEG.
        capture.set(cv2.CAP_PROP_FOURCC, encode_fourcc(thermal.fourcc if thermal else "MJPG"))
    settings = {
        "width": cv2.CAP_PROP_FRAME_WIDTH,
        "height": cv2.CAP_PROP_FRAME_HEIGHT,
        "fps": cv2.CAP_PROP_FPS,
    }
    for key, setting in settings.items():
        if key in options:
            capture.set(setting, options[key])
    fix = "close other programs that use it, or try the camera's other /dev/video number"
    if not thermal:
        return _read_images(capture, fix, _EXPOSURE_WARMUP_FRAMES)
    capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    for _ in range(_INVALID_THERMAL_FRAMES):
        capture.grab()
    return map(thermal.unpack, _read_images(capture, fix))


def _open_csi_camera(elements: str, root: Path) -> Iterator[np.ndarray]:
    if not has_gstreamer():
        raise UserError(
            "needs a Jetson and its own OpenCV, which has GStreamer; this one has none: "
            "run `pip uninstall opencv-python opencv-python-headless`"
        )
    if not (root / "tmp/argus_socket").exists():
        raise UserError(
            "needs /tmp/argus_socket: run `sudo systemctl restart nvargus-daemon`, "
            "and in Docker mount it with `-v /tmp/argus_socket:/tmp/argus_socket`"
        )
    fix = (
        "close other programs that use it; if none does, check the sensor's number, "
        "that it has this size and rate, and the ribbon cable"
    )
    return _read_images(open_gstreamer(elements, live=True), fix, _EXPOSURE_WARMUP_FRAMES)


def _open_network_camera(url: str, jetson: bool) -> Iterator[np.ndarray]:
    # OpenCV 4.1 accepts a timeout only here; without one, a dead connection blocks for 30 s.
    options = f"rtsp_transport;tcp|stimeout;{TIMEOUT_SECONDS}000000"
    os.environ.setdefault("OPENCV_FFMPEG_CAPTURE_OPTIONS", options)
    capture = open_ffmpeg(url)
    # Probe `url` with FFmpeg: GStreamer, which a Jetson's hardware decoder needs, has no open timeout.
    if capture.isOpened() and jetson and url.startswith("rtsp") and has_gstreamer():
        capture.release()
        # rtspsrc's tcp-timeout does not end a silent stream, and JetPack's OpenCV has no read timeout.
        return read_with_timeout(_read_hardware_decoder(url), _FIRST_FRAME_TIMEOUT_SECONDS, TIMEOUT_SECONDS)
    return _read_images(capture, _NETWORK_FIX)


def _read_hardware_decoder(url: str) -> Generator[np.ndarray, None, None]:
    """Yield the frames of ``url`` from a Jetson's decoder, or from FFmpeg if that pipeline does not open."""
    capture = open_gstreamer(f"{build_rtsp_elements(url)} ! nvvidconv ! {_FROM_NVMM}", live=True)
    yield from _read_images(capture if capture.isOpened() else open_ffmpeg(url), _NETWORK_FIX)


def _read_images(capture: Any, fix: str, skip_count: int = 0) -> Iterator[np.ndarray]:
    try:
        is_warmed_up = all(capture.grab() for _ in range(skip_count))
        ok, image = capture.read()
        if not (is_warmed_up and ok):
            raise UserError(f"gives no frames: {fix}")
        while ok:
            yield image
            ok, image = capture.read()
    finally:
        capture.release()
