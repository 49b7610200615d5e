import os
import shutil
import struct
import subprocess
import threading

import cv2
import numpy as np
import pytest

from runtime.errors import UserError
from runtime.sources import find_pairs, open_pair, open_sources, read_image
from runtime.sources.image_io import MAX_SIDE, encode_image
from runtime.sources.prefetch import QUEUE_BYTES, QUEUE_FRAMES, prefetch_images
from tests.runtime.clips import write_image, write_video


def make_indexed_images(count, size=(48, 64)):
    return [np.full(size, 4 * index, np.uint8) for index in range(count)]


def decode_indices(images):
    return [int(round(image.mean() / 4)) for image in images]


def write_stream(directory, count=3, pattern="{}.png"):
    for index, image in enumerate(make_indexed_images(count)):
        write_image(directory / pattern.format(index), image)


def test_frames_pair_by_numeric_order_whatever_their_names(tmp_path):
    write_stream(tmp_path / "RGB", 12, "Frame{}.PNG")
    write_stream(tmp_path / "Ir", 12, "i{:03d}.bmp")
    for metadata_file in ("Thumbs.db", "._Frame1.PNG", ".DS_Store", "desktop.ini"):
        (tmp_path / "RGB" / metadata_file).write_bytes(b"\0")
    pair = open_pair(tmp_path)
    for frames in (list(pair), list(pair), list(pair.ahead())):
        assert (
            decode_indices(f.visible for f in frames)
            == decode_indices(f.thermal for f in frames)
            == list(range(12))
        )


def test_video_pairs_with_images_under_any_name(tmp_path):
    write_video(tmp_path / "plain" / "Color.AVI", make_indexed_images(5))
    write_stream(tmp_path / "plain" / "thermal", 5)

    special_path = tmp_path / os.fsdecode("n\u00e4 'a' \"b\" ! %03d".encode())
    (tmp_path / "plain").rename(special_path)
    assert decode_indices(frame.visible for frame in open_pair(special_path)) == list(range(5))


def test_single_stream_is_accepted(tmp_path):
    write_stream(tmp_path / "i")
    assert [frame.visible for frame in open_pair(tmp_path)] == [None] * 3
    with open_sources(tmp_path / "i") as frames:
        assert [frame.thermal for frame in frames] == [None] * 3


@pytest.mark.parametrize("rate, count", [(8.6, 9), (60, 60)])
def test_videos_of_two_rates_pair_by_time(rate, count, tmp_path):
    write_video(tmp_path / "visible.avi", make_indexed_images(30), 30, "FFV1")
    write_video(tmp_path / "thermal.avi", make_indexed_images(count), rate, "FFV1")
    frames = list(open_pair(tmp_path))
    assert decode_indices(frame.visible for frame in frames) == list(range(30))
    times = np.array(decode_indices(frame.thermal for frame in frames)) / rate
    assert np.abs(times - np.arange(30) / 30).max() <= 0.501 / rate


def test_unequal_stream_lengths_are_rejected(tmp_path):
    write_stream(tmp_path / "a" / "v", 3)
    write_stream(tmp_path / "a" / "i", 2)
    with pytest.raises(UserError, match=r"a/v has 3 frames and .*a/i has 2"):
        open_pair(tmp_path / "a")
    write_video(tmp_path / "v.avi", make_indexed_images(30), 30)
    write_video(tmp_path / "i.avi", make_indexed_images(31), 9)
    with pytest.raises(UserError, match=r"lasts 1.0 s and .* 3.4 s"):
        open_pair(tmp_path)


def test_invalid_pair_directories_are_rejected_with_the_cause(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        open_pair(tmp_path / "absent")
    with pytest.raises(UserError, match="needs visible/"):
        find_pairs(tmp_path)
    (tmp_path / "walk" / "v").mkdir(parents=True)
    with pytest.raises(UserError, match="contains no images"):
        open_pair(tmp_path / "walk")
    with pytest.raises(UserError, match="one sequence, such as .*walk"):
        open_pair(tmp_path)
    (tmp_path / "walk" / "rgb.mp4").touch()
    with pytest.raises(UserError, match="both rgb.mp4 and v"):
        open_pair(tmp_path / "walk")


def test_pairs_are_found_in_split_directories_even_one_called_rgb(tmp_path):
    directories = [tmp_path / "rgb" / "car", tmp_path / "test" / "s2", tmp_path / "test" / "s10"]
    for directory in directories:
        write_stream(directory / "visible", 1)
    assert find_pairs(tmp_path) == directories and find_pairs(directories[0]) == directories[:1]


@pytest.mark.parametrize(
    "files, start, truths, step",
    [
        ({"GroundTruth.TXT": "1,2,3,4"}, (1, 2, 3, 4), 1, 1),
        ({"groundTruth_v.txt": "1 2 4 6", "groundTruth_i.txt": "1 2 5 7"}, (1, 2, 3, 4), 2, 1),
        ({"init.txt": "9,2,3,4", "visible.txt": "1,2,3,4", "infrared.txt": "1,2,3,4"}, (9, 2, 3, 4), 2, 1),
        ({"rgb.txt": "1 2 3 4", "ir.txt": "1 2 3 5"}, (1, 2, 3, 4), 2, 10),
    ],
)
def test_annotation_layouts_of_each_benchmark(files, start, truths, step, tmp_path):
    write_stream(tmp_path / "v")
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    pair = open_pair(tmp_path)
    assert (pair.start_box(), len(pair.truths()), pair.truth_step) == (start, truths, step)
    assert pair.truths()[0].tolist() == [[1, 2, 3, 4]]


def test_every_real_layout_opens(real_data):
    directories = find_pairs(real_data / "val")
    assert len(directories) == len(list((real_data / "val").glob("*/*/")))
    for pair in map(open_pair, directories):
        assert len(pair.truths()[0]) == -(-len(pair) // pair.truth_step)
        assert min(pair.start_box()[2:]) > 0
        frame = next(iter(pair))
        assert frame.visible.ndim == 3 if pair.visible else frame.visible is None
        assert frame.thermal.ndim in (2, 3) if pair.thermal else frame.thermal is None


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp"])
@pytest.mark.parametrize("kept_fraction", [0, 0.6])
def test_truncated_image_is_rejected(suffix, kept_fraction, tmp_path):
    data = encode_image(np.random.RandomState(0).randint(0, 255, (64, 64), np.uint8), suffix)
    (tmp_path / f"a{suffix}").write_bytes(data[: int(kept_fraction * len(data))])
    with pytest.raises(UserError, match="cannot be decoded"):
        read_image(tmp_path / f"a{suffix}")


def test_truncated_video_yields_its_frames_and_then_raises(tmp_path):
    path = tmp_path / "v.avi"
    write_video(path, np.random.RandomState(0).randint(0, 255, (30, 48, 64), np.uint8))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(UserError, match="of 30 cannot be decoded"):
        frames.extend(open_pair(tmp_path).ahead())
    assert 5 < len(frames) < 20
    path.write_bytes(b"no video")
    with pytest.raises(UserError, match="cannot be opened"):
        open_pair(tmp_path)


needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")


def run_ffmpeg(directory, flags):
    subprocess.run(["ffmpeg", "-v", "error", "-nostdin", *flags.split()], cwd=str(directory), check=True)


@needs_ffmpeg
def test_trimmed_mp4_is_complete_and_truncated_mp4_is_not(tmp_path):
    write_stream(tmp_path / "all", 60)
    write_stream(tmp_path / "thermal", 30)
    run_ffmpeg(tmp_path, "-r 30 -i all/%d.png -pix_fmt yuv420p -movflags faststart all.mp4")
    run_ffmpeg(tmp_path, "-ss 1 -i all.mp4 -c copy visible.mp4")
    assert decode_indices(frame.visible for frame in open_pair(tmp_path)) == pytest.approx(
        list(range(30, 60)), abs=1
    )
    assert len(list(open_sources(tmp_path / "visible.mp4"))) == 30
    (tmp_path / "cut.mp4").write_bytes((tmp_path / "all.mp4").read_bytes()[:-400])
    with pytest.raises(UserError, match="cannot be decoded"):
        list(open_sources(tmp_path / "cut.mp4"))


@needs_ffmpeg
@pytest.mark.skipif(not hasattr(cv2, "CAP_PROP_N_THREADS"), reason="needs OpenCV 4.7")
def test_16_bit_video_keeps_its_counts(tmp_path):
    counts = np.arange(8000, 8000 + 48 * 64, dtype=np.uint16).reshape(48, 64)
    write_image(tmp_path / "0.png", counts)
    run_ffmpeg(tmp_path, "-loop 1 -i 0.png -frames 3 -c:v ffv1 -pix_fmt gray16le thermal.mkv")
    assert [np.array_equal(frame.thermal, counts) for frame in open_pair(tmp_path)] == [True] * 3


def test_huge_frames_are_rejected_from_their_headers(tmp_path, monkeypatch):
    png, jpeg = (encode_image(make_indexed_images(1)[0], suffix) for suffix in (".png", ".jpg"))
    (tmp_path / "a.png").write_bytes(png[:16] + struct.pack(">II", 30000, 20000) + png[24:])
    offset = jpeg.index(b"\xff\xc0") + 5
    (tmp_path / "a.jpg").write_bytes(jpeg[:offset] + struct.pack(">HH", 20000, 30000) + jpeg[offset + 4 :])
    monkeypatch.delattr(cv2, "imdecode")
    for name in ("a.png", "a.jpg"):
        with pytest.raises(UserError, match=f"30000x20000 and the limit is {MAX_SIDE}"):
            read_image(tmp_path / name)
    write_video(tmp_path / "v.avi", make_indexed_images(1, (16, MAX_SIDE + 16)))
    with pytest.raises(UserError, match="the limit"):
        open_pair(tmp_path)


@pytest.mark.parametrize(
    "size, queue_length", [(100, QUEUE_FRAMES), (QUEUE_BYTES // 2, 2), (2 * QUEUE_BYTES, 1)]
)
def test_queue_is_bounded_in_bytes_and_filled_on_a_thread(size, queue_length):
    threads = []

    def decode():
        while True:
            threads.append(threading.current_thread())
            yield np.empty(size, np.uint8)

    images = prefetch_images(decode())
    next(images)
    images.close()
    assert len(threads) == 1 + queue_length
    assert not any(thread.is_alive() for thread in threads)
