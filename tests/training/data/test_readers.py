import json
import tarfile

import cv2
import numpy as np
import pytest

from runtime.errors import UserError
from tests.training.layouts import BOX, frames, image, lasher_sequence, rows
from training.data.corpus import decode_image
from training.data.patches import extract_track_patch
from training.data.readers import read_corpus


def lasher(root):
    lasher_sequence(root / "trainingset/boy")
    lasher_sequence(root / "testingset/girl")


def lasher_in_one_folder(root):
    lasher_sequence(root / "boy")
    lasher_sequence(root / "girl")
    (root / "testingsetList.txt").write_text("girl\r\n")


def gtot(root):
    for stream in "vi":
        frames(root / "Cycling" / stream, name="{:05d}.png")
        rows(root / f"Cycling/groundTruth_{stream}.txt", values=[20, 12, 44, 42], separator=" ")


def vtuav(root):
    for stream in ("rgb", "ir"):
        frames(root / "train_ST/bus" / stream, 21)
        rows(root / f"train_ST/bus/{stream}.txt", separator=" ")


def own_videos(root):
    rows(root / "walk/groundtruth.txt")
    for stream in ("visible", "thermal"):
        video(root / f"walk/{stream}.avi")


def video(path):
    image(path.with_name(".frame.png"))
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 30, (80, 60))
    for _ in range(3):
        writer.write(cv2.imread(str(path.with_name(".frame.png"))))
    writer.release()


def loose_clip(root):
    rows(root / "video/car.txt")
    video(root / "video/car.avi")


def lasot(root):
    frames(root / "cat/cat-1/img", 4)
    rows(root / "cat/cat-1/groundtruth.txt", 4)
    (root / "cat/cat-1/full_occlusion.txt").write_text("0,0,1,0")
    (root / "cat/cat-1/out_of_view.txt").write_text("0,0,0,0")


def got10k(root):
    for split in ("train", "val"):
        frames(root / split / "GOT-10k_000001", 4)
        rows(root / split / "GOT-10k_000001/groundtruth.txt", 4)
        (root / split / "GOT-10k_000001/absence.label").write_text("0\n1\n0\n0\n")


def trackingnet(root):
    frames(root / "TRAIN_0/frames/a-b_0", name="{}.jpg")
    rows(root / "TRAIN_0/anno/a-b_0.txt")


def coco(root):
    image(root / "train2017/7.jpg")
    boxes = [{"image_id": 7, "bbox": BOX, "iscrowd": crowd} for crowd in (0, 1)]
    (root / "annotations").mkdir()
    table = {"images": [{"id": 7, "file_name": "7.jpg"}], "annotations": boxes}
    (root / "annotations/instances_train2017.json").write_text(json.dumps(table))


def imagenet_det(root):
    image(root / "Data/DET/train/n01/a.JPEG")
    (root / "Annotations/DET/train/n01").mkdir(parents=True)
    corners = "<xmin>20</xmin><xmax>44</xmax><ymin>12</ymin><ymax>42</ymax>"
    (root / "Annotations/DET/train/n01/a.xml").write_text(
        f"<a><object><bndbox>{corners}</bndbox></object></a>"
    )


def assert_target_is_centered(track):
    patch = extract_track_patch(track, 1, np.random.default_rng(0))
    ys, xs = (patch.pixels[0].amin(0) > 230).nonzero().T.float()
    assert (xs.mean(), ys.mean()) == pytest.approx((143.5, 143.5), abs=1)


@pytest.mark.parametrize(
    ("write", "thermal"),
    [
        *((write, True) for write in (lasher, lasher_in_one_folder, gtot, vtuav, own_videos)),
        *((write, False) for write in (loose_clip, lasot, got10k, trackingnet)),
    ],
)
def test_a_sequence_is_read_without_test_splits_or_hidden_frames(tmp_path, write, thermal):
    write(tmp_path)
    (clip,) = read_corpus([tmp_path]).clips
    assert clip.boxes[clip.present].tolist() == [BOX] * 3
    assert bool(clip.thermal) == thermal
    assert_target_is_centered(clip)


def test_vtuav_rows_go_with_every_tenth_frame(tmp_path):
    vtuav(tmp_path)
    (clip,) = read_corpus([tmp_path]).clips
    assert [decode_image(file, cv2.IMREAD_GRAYSCALE)[0, 0] for file in clip.thermal] == [0, 100, 200]


@pytest.mark.parametrize("write", [coco, imagenet_det])
def test_a_detection_set_gives_stills(tmp_path, write):
    write(tmp_path)
    (still,) = read_corpus([tmp_path]).stills
    assert still.boxes.tolist() == [BOX]
    assert_target_is_centered(still)


@pytest.mark.parametrize("packed", [False, True])
def test_loose_files_are_grouped_by_name(tmp_path, packed):
    directory = tmp_path / "thermal-set"
    for name in ("dog.webp", "dog.png", "road.visible.webp", "road.thermal.webp", "car.webp", "._car.webp"):
        image(directory / name)
    rows(directory / "car.txt", 2)
    if packed:
        with tarfile.open(directory.with_suffix(".tar"), "w") as archive:
            archive.add(directory, "")
    corpus = read_corpus([directory.with_suffix(".tar") if packed else directory])
    assert len(corpus.cutouts) == 1
    assert [(still.visible, bool(still.thermal)) for still in corpus.stills] == [(None, True)] * 2
    assert len(corpus.select("rgbt").scenes) == 1
    assert_target_is_centered(corpus.stills[0])


def test_validation_sequences_are_never_trained_on(tmp_path):
    for name in "ab":
        lasher_sequence(tmp_path / name)
    (clip,) = read_corpus([tmp_path], held_out=[tmp_path / "a"]).clips
    assert clip.visible[0].is_relative_to(tmp_path / "b")


@pytest.mark.parametrize(
    ("text", "words"),
    [("1,2,3,4\n1,2,x,4\n1,2,3,4\n", r"a-b_0\.txt.*row 2"), ("1,2,3,4\n", r"a-b_0\.txt has 1 rows for 3")],
)
def test_a_bad_annotation_is_named(tmp_path, text, words):
    trackingnet(tmp_path)
    (tmp_path / "TRAIN_0/anno/a-b_0.txt").write_text(text)
    with pytest.raises(UserError, match=words):
        read_corpus([tmp_path])


@pytest.mark.parametrize("name", ["", "missing"])
def test_a_path_without_data_is_refused(tmp_path, name):
    with pytest.raises(UserError, match="no training data"):
        read_corpus([tmp_path / name])
