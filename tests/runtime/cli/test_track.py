"""The track command, end to end."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

from runtime import Tracker
from runtime.boxes import read_boxes
from runtime.bundle import SHIPPED
from runtime.cli import track
from runtime.errors import UserError
from runtime.sources import Camera, open_pair, open_sources, read_image
from runtime.sources.file_streams import VideoStream
from tests.runtime.clips import (
    assert_one_line_error,
    build_command,
    build_environment,
    compute_success,
    run_module,
    write_image,
)


@pytest.fixture
def pair(pair_directory, tmp_path, monkeypatch):
    """A copy of the pair, as ``pair`` in the working directory."""
    shutil.copytree(str(pair_directory), str(tmp_path / "pair"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "pair"


def run_in_process(flags):
    track.run_track(track.build_parser().parse_args(flags.split()))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_all_outputs_are_written(pair, tmp_path):
    flags = "--video pair --output out/boxes.txt --render out/a.mp4 --report run.json --record recording"
    process = run_module("runtime.track", *flags.split())
    assert process.returncode == 0 and process.stdout == ""
    assert all(word in process.stderr for word in ("onnxruntime, fp32", "FPS for the tracker alone", "p99"))
    boxes, source = read_boxes(tmp_path / "out/boxes.txt"), open_pair(pair)
    assert len(boxes) == 24 and tuple(boxes[0]) == source.start_box()
    assert compute_success(boxes, source.truths()) > 60
    report = json.loads((tmp_path / "run.json").read_text())
    assert [report[key] for key in ("model", "backend", "precision", "frames")] == [
        "dusiamie",
        "onnxruntime",
        "fp32",
        24,
    ]
    assert report["device"] and report["fps"] >= report["fps_end_to_end"] > 0
    assert all(0 <= ms["p50"] <= ms["p99"] for ms in report["latency_ms"].values())
    video = list(VideoStream(tmp_path / "out/a.mp4"))
    assert len(video) == 24 and video[0].shape == (360, 960, 3)
    assert sorted(os.listdir("out")) == ["a.mp4", "boxes.txt"]
    recording = open_pair(tmp_path / "recording")
    assert len(recording) == 24 and np.array_equal(recording.truths()[0], boxes)


def test_special_characters_in_names_work_in_an_ascii_locale(pair, tmp_path):
    name = os.fsdecode("\u70ed \u00e4 '\"!$x %d".encode())
    pair.rename(name)
    flags = (
        "--video",
        name,
        "--render",
        f"{name}.mp4",
        "--report",
        f"{name}.json",
        "--snapshot",
        f"{name}.png",
    )
    process = run_module("runtime.track", *flags, "--frames", 3, env=build_environment(LC_ALL="C"))
    assert process.returncode == 0, process.stderr
    assert VideoStream(tmp_path / f"{name}.mp4").count == 3 and len(os.listdir()) == 4


@pytest.mark.parametrize("flag, stream", [("visible", "visible"), ("thermal", "infrared")])
def test_one_camera_is_reported(flag, stream, pair, capsys):
    run_in_process(f"--{flag} pair/{stream} --box 60 140 35 20 --frames 3 --paper")
    assert f"dropped; one camera, {flag} only" in capsys.readouterr().err


def test_single_frame_run_writes_its_outputs(pair, tmp_path):
    run_in_process("--video pair --frames 1 --report run.json --output boxes.jsonl")
    assert json.loads((tmp_path / "run.json").read_text())["fps"] is None
    assert json.loads((tmp_path / "boxes.jsonl").read_text())["frame"] == 0


def test_snapshot_needs_no_box_and_no_rig(pair, tmp_path):
    run_in_process("--visible pair/visible --thermal pair/infrared --snapshot first.png")
    image = read_image(tmp_path / "first.png").astype(int)
    yellowness = (image[..., 1] + image[..., 2] - 2 * image[..., 0])[40:, 1000:1100].mean(0)
    assert image.shape == (720, 1920, 3) and np.flatnonzero(yellowness > 200).tolist() == [20, 80]


def test_boxes_come_from_stdin_and_invalid_lines_are_skipped(pair):
    lines = "60,140,35,20\nhello\n900,900,5,5\n\n100;50;30;30"
    process = run_module("runtime.track", "--video", "pair", "--box", "-", "--output", "-", stdin=lines)
    rows = [json.loads(line) for line in process.stdout.splitlines()]
    assert [row["frame"] for row in rows] == list(range(24))
    assert set(rows[1]) == {"frame", "box", "score", "lost"}
    assert [row["box"] for row in rows if row["score"] == 1] == [[60, 140, 35, 20], [100, 50, 30, 30]]
    assert process.stderr.count("ignored") == 2


def test_file_run_does_not_read_stdin(pair):
    process = run_module("runtime.track", "--video", "pair", "--frames", "3", stdin="next/directory\n")
    assert process.returncode == 0 and "ignored" not in process.stderr


def test_closed_pipe_ends_the_run_quietly(pair):
    reader, writer = os.pipe()
    os.close(reader)
    flags = build_command("runtime.track", "--video", "pair", "--output", "-")
    process = subprocess.run(
        flags, stdin=subprocess.DEVNULL, stdout=writer, stderr=subprocess.PIPE, env=build_environment()
    )
    os.close(writer)
    assert (process.returncode, process.stderr) == (0, b"")


def test_rows_are_flushed_and_sigterm_finalizes_outputs(pair, tmp_path):
    """The tenth frame is a pipe, on which the run waits."""
    (pair / "visible/000009.jpg").unlink()
    os.mkfifo("pair/visible/000009.jpg")
    flags = build_command(
        "runtime.track", "--video", "pair", "--output", "-", "--render", "a.avi", "--report", "run.json"
    )
    with subprocess.Popen(
        flags, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=build_environment()
    ) as process:
        assert [json.loads(process.stdout.readline())["frame"] for _ in range(9)] == list(range(9))
        with open("pair/visible/000009.jpg", "wb") as fifo:
            process.send_signal(signal.SIGTERM)
            fifo.write((pair / "visible/000008.jpg").read_bytes())
    assert process.returncode == 130 and json.loads((tmp_path / "run.json").read_text())["frames"] == 9
    assert VideoStream(tmp_path / "a.avi").count == 9


def test_corrupt_frame_gives_one_line_and_keeps_earlier_boxes(pair, tmp_path):
    path = pair / "infrared/000010.png"
    path.write_bytes(path.read_bytes()[:900])
    assert_one_line_error(
        run_module("runtime.track", "--video", "pair", "--output", "boxes.txt"), "000010.png", "decode"
    )
    assert len(read_boxes(tmp_path / "boxes.txt")) == 10


def test_device_error_in_mid_run_closes_everything(pair, tmp_path, monkeypatch):
    trackers, update = [], Tracker.update

    def failing_update(tracker, *frames):
        trackers.append(tracker)
        if len(trackers) == 5:
            raise UserError("the GPU failed")
        return update(tracker, *frames)

    monkeypatch.setattr(Tracker, "update", failing_update)
    with pytest.raises(UserError, match="the GPU failed"):
        run_in_process("--video pair --output boxes.txt --render a.mp4")
    assert len(read_boxes(tmp_path / "boxes.txt")) == VideoStream(tmp_path / "a.mp4").count == 5
    with pytest.raises(UserError, match="closed"):
        trackers[0].init(None, None, (1, 1, 5, 5))


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--video absent", "does not exist"),
        ("--frames 1", "name the input"),
        ("--video pair --visible pair/visible", "name the input"),
        ("--video rtsp://me:s3@127.0.0.1/a", "^--video takes a pair directory"),
        ("--visible pair/visible", "no target.*--snapshot"),
        ("--video pair --box 1,2,3", "--box has 3 numbers"),
        ("--video pair --box 5,5,0,9", "empty"),
        ("--video pair --box nan,5,9,9", "not finite"),
        ("--video pair --box 900,5,9,9", "320x240"),
        ("--video pair --frames 0", "1 or more"),
        ("--video pair --rig pair/groundtruth.txt", "not a rig file"),
        ("--video pair --rig rig.json --aligned", "mutually exclusive"),
        ("--video pair --render a.gif", ".mp4"),
        ("--video pair --model absent", "no model"),
        ("--video pair --show", "no display"),
    ],
)
def test_invalid_input_is_rejected_before_anything_is_written(flags, message, pair, tmp_path, monkeypatch):
    for display in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(display, raising=False)
    (tmp_path / "boxes.txt").write_text("an earlier run")
    with pytest.raises(UserError, match=message):
        run_in_process(f"{flags} --output boxes.txt")
    assert (tmp_path / "boxes.txt").read_text() == "an earlier run"


def test_mistyped_command_line_shows_no_password():
    process = run_module("runtime.track", "--visibel", "rtsp://me:s3cret@127.0.0.1/a")
    assert_one_line_error(process, "--visibel", "me:***@")


@pytest.mark.parametrize(
    "flags",
    [
        "--output pair/groundtruth.txt",
        "--output link.txt",
        "--output hard.txt",
        "--report pair/../pair/groundtruth.txt",
        "--output pair/init.txt",
        "--output other/visible.txt",
        "--report pair/rig.json",
        "--snapshot pair/visible/000000.jpg",
        "--snapshot pair/visible/first.png",
        "--render pair/visible.mp4",
        "--record pair",
        "--record pair/rgb",
        "--output same.json --report same.json",
        "--output pair",
        "--report hard.txt/run.json",
    ],
)
def test_output_that_conflicts_with_an_input_is_rejected(flags, pair, tmp_path):
    os.symlink("pair/groundtruth.txt", "link.txt")
    os.link("pair/groundtruth.txt", "hard.txt")
    (tmp_path / "other").mkdir()
    for path in ("other/visible.txt", "pair/rig.json"):
        (tmp_path / path).write_text("mine")
    before = read_files(tmp_path)
    with pytest.raises(UserError, match="choose another name"):
        run_in_process(f"--video pair {flags}")
    assert read_files(tmp_path) == before


@pytest.mark.parametrize(
    "flag, name, max_bytes",
    [
        ("output", "boxes.txt", 300),
        ("report", "run.json", 300),
        ("render", "a.mp4", 30000),
        ("record", "recording", 30000),
    ],
)
def test_full_disk_gives_one_line_and_no_partial_output(flag, name, max_bytes, pair, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))

    options = {"preexec_fn": limit_file_size, "env": build_environment(PYTHONDONTWRITEBYTECODE="1")}
    assert_one_line_error(
        run_module("runtime.track", "--video", "pair", f"--{flag}", name, **options), "space"
    )
    written = [data for path, data in read_files(tmp_path).items() if pair not in path.parents]
    if flag == "output":
        assert written[0].endswith(b"\n") and len(read_boxes(tmp_path / name)) > 5
    else:
        assert not written


def test_unequal_aspects_need_a_rig_and_the_error_gives_the_command(pair):
    for path in open_pair(pair).thermal.files:
        write_image(path, read_image(path)[:200])
    with pytest.raises(UserError, match="320x200.*`python -m runtime.align --video pair`"):
        run_in_process("--video pair")
    run_in_process("--video pair --aligned --frames 2")


def test_live_pairs_need_a_rig_and_are_recorded_with_it(pair, tmp_path, monkeypatch):
    first = next(iter(open_pair(pair)))
    counts = first.thermal.astype(np.uint16) + 8000

    def open_fake_cameras(_):
        streams = [
            Camera("camera", lambda image=image: repeat_image(image)) for image in (first.visible, counts)
        ]
        return open_sources(*streams)

    def repeat_image(image):
        while not time.sleep(0.01):
            yield image.copy()

    monkeypatch.setattr(track, "open_input", open_fake_cameras)
    flags = "--visible csi://0 --thermal /dev/video1 --box 60,140,35,20 --frames 6"
    with pytest.raises(UserError, match="runtime.align --visible csi://0 --thermal /dev/video1"):
        run_in_process(flags)
    run_in_process(f"{flags} --aligned --record recording --report run.json")
    recording = open_pair(tmp_path / "recording")
    assert (
        recording.rig
        and recording.start_box() == (60, 140, 35, 20)
        and np.array_equal(next(iter(recording)).thermal, counts)
    )
    assert "capture_to_box" in json.loads((tmp_path / "run.json").read_text())["latency_ms"]


def test_gate_chart_is_the_same_for_a_format_1_manifest(pair, tmp_path):
    shutil.copytree(str(SHIPPED / "ddfnet-lite"), "old")
    manifest = json.loads((tmp_path / "old/manifest.json").read_text())
    del manifest["diagnostic_labels"]
    (tmp_path / "old/manifest.json").write_text(json.dumps(dict(manifest, format=1)))
    for model in ("ddfnet-lite", "old"):
        run_in_process(f"--video pair --frames 4 --model {model} --report {model}.json")
    chart = read_image(tmp_path / "old-gates.png")
    assert chart.any() and np.array_equal(chart, read_image(tmp_path / "ddfnet-lite-gates.png"))


def test_quarreling_is_tracked(real_data, tmp_path):
    directory = real_data / "val/rgbt/Quarreling"
    assert (
        run_module("runtime.track", "--video", directory, "--output", tmp_path / "boxes.txt").returncode == 0
    )
    assert compute_success(read_boxes(tmp_path / "boxes.txt"), open_pair(directory).truths()) >= 75
