"""Opening OpenCV's FFmpeg and GStreamer captures, from OpenCV 4.1 on."""

import errno
import fcntl
import struct
from pathlib import Path
from typing import Any

import cv2

TIMEOUT_SECONDS = 5
# Each decoder thread buffers frames, and adds one frame of latency to a live stream.
_DECODER_THREADS = 1
_VIDIOC_REQBUFS = 0xC0145608
# struct v4l2_requestbuffers: count 0, V4L2_BUF_TYPE_VIDEO_CAPTURE, V4L2_MEMORY_MMAP.
_REQUEST_NO_BUFFERS = struct.pack("5I", 0, 1, 1, 0, 0)


def has_gstreamer() -> bool:
    """Return whether OpenCV was built with GStreamer, as JetPack's is and PyPI's is not."""
    lines = cv2.getBuildInformation().splitlines()
    return any("GStreamer:" in line and "YES" in line for line in lines)


def open_ffmpeg(name: str) -> Any:
    """Open the file or URL ``name``. Selecting the backend keeps the others from printing the URL."""
    if not hasattr(cv2, "CAP_PROP_N_THREADS"):
        return cv2.VideoCapture(name, cv2.CAP_FFMPEG)
    settings = [cv2.CAP_PROP_N_THREADS, _DECODER_THREADS]
    for timeout in (cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, cv2.CAP_PROP_READ_TIMEOUT_MSEC):
        settings += [timeout, 1000 * TIMEOUT_SECONDS]
    return cv2.VideoCapture(name, cv2.CAP_FFMPEG, settings)


def open_gstreamer(elements: str, live: bool) -> Any:
    """Open a BGR capture of the GStreamer ``elements``, which must end in raw video."""
    sink = "appsink sync=false max-buffers=1" + (" drop=true" if live else "")
    return cv2.VideoCapture(f"{elements} ! videoconvert ! video/x-raw,format=BGR ! {sink}", cv2.CAP_GSTREAMER)


def is_v4l2_busy(device: Path) -> bool:
    """Return whether another process owns the buffer queue of ``device``. OpenCV does not report EBUSY."""
    try:
        with device.open("r+b", buffering=0) as file:
            fcntl.ioctl(file, _VIDIOC_REQBUFS, _REQUEST_NO_BUFFERS)
    except OSError as error:
        return error.errno == errno.EBUSY
    return False


def encode_fourcc(code: str) -> int:
    """Return the integer of the FourCC ``code``."""
    return int.from_bytes(code.encode(), "little")
