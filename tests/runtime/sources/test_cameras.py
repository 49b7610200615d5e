"""Camera names on a fake root directory and a fake capture: these check requests and errors, not hardware."""

import errno
import fcntl
import itertools
import re
import threading

import cv2
import numpy as np
import pytest

from runtime.errors import UserError
from runtime.sources import cameras, open_sources
from runtime.sources.cameras import build_rtsp_elements, find_camera
from runtime.sources.capture import encode_fourcc
from runtime.utils.urls import encode_url, redact_credentials


@pytest.fixture
def captures(monkeypatch):
    """The opened captures. Each yields 12 Lepton frames with telemetry rows."""
    opened = []

    class Capture:
        def __init__(self, name, *_):
            self.name, self.settings, self.remaining_count, self.released = name, [], 12, False
            opened.append(self)

        def set(self, *setting):
            self.settings.append(setting)

        def grab(self):
            self.remaining_count -= 1
            return self.remaining_count >= 0

        def read(self):
            return self.grab(), np.full((122, 160), 8000, np.uint16)

        def isOpened(self):
            return True

        def release(self):
            self.released = True

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    monkeypatch.setattr(cameras, "has_gstreamer", lambda: True)
    return opened


def write_file(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def add_usb_device(root, node, usb_id):
    write_file(root / "dev" / node)
    for part, value in zip(("idVendor", "idProduct"), usb_id.split(":")):
        write_file(root / "sys/usb" / node / part, value + "\n")
    (root / "sys/usb" / node / "interface").mkdir()
    (root / "sys/class/video4linux" / node).mkdir(parents=True)
    (root / "sys/class/video4linux" / node / "device").symlink_to(root / "sys/usb" / node / "interface")


@pytest.mark.parametrize("name, usb_id", [("/dev/video1", "1e4e:0100"), ("lepton:/dev/video1", "1234:5678")])
def test_lepton_is_configured_for_raw_counts(name, usb_id, captures, tmp_path):
    add_usb_device(tmp_path, "video1", usb_id)
    images = list(find_camera(name, tmp_path).connect())
    assert len(images) == 10 and images[0].shape == (120, 160) and captures[0].released
    assert captures[0].settings[0] == (cv2.CAP_PROP_FOURCC, encode_fourcc("Y16 "))
    assert captures[0].settings[-1] == (cv2.CAP_PROP_CONVERT_RGB, 0)


def test_uvc_camera_options_are_applied(captures, tmp_path):
    add_usb_device(tmp_path, "video0", "1e4e:0100")
    assert next(
        iter(find_camera("uvc:/dev/video0?width=1280&height=720&fps=60", tmp_path).connect())
    ).shape == (122, 160)
    assert captures[0].settings[1:] == [
        (cv2.CAP_PROP_FRAME_WIDTH, 1280),
        (cv2.CAP_PROP_FRAME_HEIGHT, 720),
        (cv2.CAP_PROP_FPS, 60),
    ]


def test_invalid_first_thermal_frames_are_discarded(captures, tmp_path, monkeypatch):
    add_usb_device(tmp_path, "video1", "1e4e:0100")
    results = iter([False, False, True, False])
    monkeypatch.setattr(cv2.VideoCapture, "grab", lambda self: next(results))
    assert len(list(find_camera("/dev/video1", tmp_path).connect())) == 1


def test_busy_usb_camera_is_reported_before_opencv_opens_it(captures, tmp_path, monkeypatch):
    def raise_busy(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    add_usb_device(tmp_path, "video0", "1234:5678")
    monkeypatch.setattr(fcntl, "ioctl", raise_busy)
    with pytest.raises(UserError, match="in use by another program.*fuser -v .*video0"):
        find_camera("/dev/video0", tmp_path).connect()
    assert not captures


def test_csi_camera_without_frames_names_other_programs_first(captures, tmp_path, monkeypatch):
    write_file(tmp_path / "tmp/argus_socket")
    monkeypatch.setattr(cv2.VideoCapture, "grab", lambda self: False)
    with pytest.raises(UserError, match="gives no frames: close other programs"):
        list(find_camera("csi://0", tmp_path).connect())


@pytest.mark.parametrize("frame_count", [0, 2])
def test_silent_gstreamer_stream_times_out_and_is_released_later(
    frame_count, captures, tmp_path, monkeypatch
):
    resumed, released, read_index = threading.Event(), threading.Event(), itertools.count()

    def grab(capture):
        return next(read_index) < frame_count or resumed.wait(60)

    write_file(tmp_path / "etc/nv_tegra_release")
    monkeypatch.setattr(cameras, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(cameras, "_FIRST_FRAME_TIMEOUT_SECONDS", 30 if frame_count else 0.5)
    images = find_camera("rtsp://127.0.0.1/a", tmp_path).connect()
    monkeypatch.setattr(cv2.VideoCapture, "grab", grab)
    monkeypatch.setattr(cv2.VideoCapture, "release", lambda self: released.set())
    assert len(list(itertools.islice(images, frame_count))) == frame_count
    with pytest.raises(UserError, match="sent no frame for 0.5 s"):
        next(images)
    assert not released.is_set(), "release() during read() would free the capture in use"
    resumed.set()
    assert released.wait(60)


def test_camera_is_reopened_under_a_new_device_number(captures, tmp_path):
    add_usb_device(tmp_path, "video1", "1e4e:0100")
    link = tmp_path / "dev/v4l/by-id/usb-PureThermal"
    link.parent.mkdir(parents=True)
    link.symlink_to("../../video1")
    camera = find_camera("/dev/video1", tmp_path)
    link.unlink()
    with pytest.raises(UserError, match="plug it in"):
        camera.connect()
    write_file(tmp_path / "dev/video2")
    link.symlink_to("../../video2")
    assert list(camera.connect()) and captures[0].name.endswith("video2")


def test_csi_names_what_is_missing(captures, tmp_path, monkeypatch):
    camera = find_camera("csi://1?flip=2", tmp_path)
    with pytest.raises(UserError, match="/tmp/argus_socket"):
        camera.connect()
    write_file(tmp_path / "tmp/argus_socket")
    assert list(camera.connect())
    assert all(
        part in captures[0].name for part in ("sensor-id=1", "flip-method=2", "max-buffers=1 drop=true")
    )
    monkeypatch.setattr(cameras, "has_gstreamer", lambda: False)
    with pytest.raises(UserError, match="GStreamer"):
        camera.connect()


@pytest.mark.parametrize(
    "name, message",
    [
        ("csi://0?flip=2 ! filesink location=x", "as an integer"),
        ("csi://0?width=99999", "up to 8192"),
        ("/dev/video0?width=1280", "width and height together"),
        ("csi://0?height=1080", "width and height together"),
        ("csi://0?mirror=1", "unknown option"),
        ("csi://front", "not a known camera"),
        ("rtps://admin:secret@127.0.0.1/a", r"admin:\*\*\*@"),
    ],
)
def test_invalid_name_is_rejected(name, message, tmp_path):
    with pytest.raises(UserError, match=message):
        find_camera(name, tmp_path)


def test_file_path_is_not_a_camera_and_cannot_be_paired_with_one(tmp_path):
    assert find_camera("videotestsrc ! appsink", tmp_path) is None
    with pytest.raises(UserError, match="two of a kind"):
        open_sources(tmp_path, "csi://0")


def test_url_stays_one_quoted_value_in_a_jetsons_pipeline(captures, tmp_path):
    write_file(tmp_path / "etc/nv_tegra_release")
    url = 'rtsp://127.0.0.1/a b" ! filesink location=x \\'
    assert list(find_camera(url, tmp_path).connect())
    assert captures[-1].name.startswith(build_rtsp_elements(url)) and "nvvidconv" in captures[-1].name
    assert re.findall(r'"(.*?)"', captures[-1].name) == [
        "rtsp://127.0.0.1/a%20b%22%20!%20filesink%20location=x%20%5C"
    ]


@pytest.mark.parametrize(
    "url, redacted, encoded",
    [
        ("rtsp://me:s3cret@cam/1", "rtsp://me:***@cam/1", None),
        (
            "rtsp://me:s3 @/#!%@cam:554/1",
            "rtsp://me:***@cam:554/1",
            "rtsp://me:s3%20%40%2F%23%21%25@cam:554/1",
        ),
        ("rtsp://me:s3%40@cam", "rtsp://me:***@cam", None),
        ("rtsp://me:123/45@cam", "rtsp://me:***@cam", "rtsp://me:123%2F45@cam"),
        ("rtsp://a@b.org:s3@cam", "rtsp://a@b.org:***@cam", "rtsp://a%40b.org:s3@cam"),
        ("http://cam:80/v?user=a@b.org&pwd=s3&x=1", "http://cam:80/v?user=a@b.org&pwd=***&x=1", None),
        ("rtsp://cam/user=a_password=s3_channel=1", "rtsp://cam/user=a_password=***", None),
        ("rtsp://cam:554/live", "rtsp://cam:554/live", None),
    ],
)
def test_passwords_are_redacted_in_names_and_encoded_in_urls(url, redacted, encoded):
    assert redact_credentials(url) == redacted and encode_url(url) == (encoded or url)
