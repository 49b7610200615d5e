"""A real RTSP server on loopback: MediaMTX, fed by FFmpeg with frames that show their own number."""

import json
import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress

import numpy as np
import pytest

from runtime.sources import open_sources
from runtime.sources.cameras import build_rtsp_elements
from runtime.sources.capture import has_gstreamer, open_gstreamer
from tests.runtime.clips import assert_one_line_error, build_command, build_environment, run_module

pytestmark = pytest.mark.skipif(
    not (shutil.which("mediamtx") and shutil.which("ffmpeg")), reason="needs mediamtx and ffmpeg"
)
PASSWORD = "s3cr@t!#x"
BITS, RATE = 16, 30


class Server:
    def __init__(self, directory):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"rtsp://me:{PASSWORD}@127.0.0.1:{self.port}/cam"
        self.sent_count = 0
        self._settings = directory / "mediamtx.yml"
        users = [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": "me", "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ]
        settings = {"rtspAddress": f"127.0.0.1:{self.port}", "rtspTransports": ["tcp"], "paths": {"cam": {}}}
        settings.update(dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False), authInternalUsers=users)
        self._settings.write_text(json.dumps(settings))

    def start(self):
        self._server = subprocess.Popen(["mediamtx", str(self._settings)], stdout=subprocess.PIPE)
        self._wait_for_log(b"listener opened")
        encode = (
            "ffmpeg -v quiet -f rawvideo -pix_fmt gray -s 256x192 -r 30 -i - -pix_fmt yuv420p -c:v libx264"
        )
        send = f"-preset ultrafast -tune zerolatency -g 10 -rtsp_transport tcp -f rtsp rtsp://127.0.0.1:{self.port}/cam"
        self._encoder = subprocess.Popen(f"{encode} {send}".split(), stdin=subprocess.PIPE, bufsize=0)
        self._writer_thread = threading.Thread(target=self._write_frames, daemon=True)
        self._writer_thread.start()
        self._wait_for_log(b"is publishing")

    def stop(self):
        for process in (self._server, self._encoder):
            process.kill()
            process.wait()
        self._writer_thread.join()

    def _wait_for_log(self, text):
        for line in self._server.stdout:
            assert b"listener opened" not in line or b"127.0.0.1" in line
            if text in line:
                return
        raise AssertionError("the server has ended")

    def _write_frames(self):
        with suppress(BrokenPipeError):
            while True:
                bits = (self.sent_count + 1 >> np.arange(BITS) & 1).astype(np.uint8)
                self._encoder.stdin.write(np.tile(np.repeat(255 * bits, 16), (192, 1)).tobytes())
                self.sent_count += 1
                time.sleep(1 / RATE)


def decode_frame_number(image):
    return int((image[96, 8::16, 0] > 127) @ (1 << np.arange(BITS)))


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path)
    server.start()
    yield server
    server.stop()


def test_slow_reader_gets_recent_frames(server):
    """In a queue, the last frame would be about 75 frames old."""
    with open_sources(server.url) as source:
        for _, frame in zip(range(16), source):
            age = server.sent_count - decode_frame_number(frame.visible)
            time.sleep(6 / RATE)
    assert age < RATE and source.dropped > 30


def test_tracking_resumes_after_a_restart_and_no_password_shows(server, tmp_path):
    flags = ["--visible", server.url, "--box", "20,20,40,40", "--output", "-", "--verbose"]
    flags += ["--report", tmp_path / "run.json", "--record", tmp_path / "recording"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        build_command("runtime.track", *flags), env=build_environment(), **pipes
    ) as tracker:
        watchdog = threading.Timer(120, tracker.kill)
        watchdog.start()
        tracker.stdout.readline()
        server.stop()
        restarted = server.sent_count
        time.sleep(1)
        server.start()
        for _ in range(60):
            tracker.stdout.readline()
        tracker.terminate()
        messages = tracker.communicate()[1].decode()
        watchdog.cancel()
    assert tracker.returncode == 0 and "disconnected" in messages and "reconnected" in messages, messages
    report = (tmp_path / "run.json").read_text()
    assert "s3cr" not in messages + report and "me:***@" in report
    assert "capture_to_box" in json.loads(report)["latency_ms"]
    *_, last = open_sources(tmp_path / "recording" / "visible")
    assert decode_frame_number(last.visible) > restarted


def test_wrong_password_error_is_redacted(server):
    done = run_module("runtime.track", "--visible", server.url.replace("s3cr", "wr0ng"), "--box", "1,1,9,9")
    assert_one_line_error(done, "password")
    assert "wr0ng" not in done.stderr


@pytest.mark.skipif(not has_gstreamer(), reason="needs an OpenCV with GStreamer")
def test_gstreamer_accepts_special_characters_in_a_password(server):
    capture = open_gstreamer(build_rtsp_elements(server.url), live=True)
    numbers = [decode_frame_number(capture.read()[1]) for _ in range(20)]
    capture.release()
    assert 0 < numbers[-1] <= server.sent_count + 1
