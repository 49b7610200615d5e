"""Readers: each recognizes one layout of data and adds what it holds to a corpus."""

import json
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath
from xml.etree import ElementTree

import numpy as np

from runtime.boxes import parse_boxes, read_boxes
from runtime.errors import UserError
from runtime.sources.file_streams import VIDEO_SUFFIXES, Stream
from runtime.sources.image_io import list_images
from runtime.sources.sequence import is_pair_directory, open_pair
from training.data.corpus import Corpus, Cutout, File, TarMember, Track
from training.data.video_cache import unpack_video

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".webp", ".bmp")


def read_corpus(paths: Iterable[Path], held_out: Iterable[Path] = ()) -> Corpus:
    """Find and index every known layout in or below each path, apart from test splits and ``held_out``."""
    corpus, skipped = Corpus(), {path.resolve() for path in held_out}
    for path in paths:
        if not path.exists():
            raise UserError(f"no training data at {path}: check DATA=")
        before = len(corpus)
        _visit(path, corpus, skipped)
        if len(corpus) == before:
            raise UserError(
                f"{path} holds no training data outside VAL= and test splits: see docs/training.md"
            )
    return corpus


def _visit(path: Path, corpus: Corpus, skipped: set[Path]) -> None:
    if path.is_file():
        if path.suffix.lower() == ".tar":
            _read_archive(path, corpus)
        return
    if path.resolve() in skipped or any(read(path, corpus) for read in READERS):
        return
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    _read_loose_files({entry.name: entry for entry in entries if entry.is_file()}, path, corpus)
    held_out = _list_test_splits(path)
    for entry in entries:
        if entry.name.lower() not in held_out:
            _visit(entry, corpus, skipped)


def _list_test_splits(directory: Path) -> set[str]:
    """Return the lower-case names in ``directory`` that are held out for validation or testing."""
    names = {"val", "valid", "validation", "test", "testing", "testingset", "test_ST", "test_LT"}
    for listing in ("testingsetList.txt", "testing_set.txt"):
        for path in (directory / listing, directory.parent / listing):
            if path.is_file():
                names.update(path.read_text(encoding="utf-8-sig").split())
    return {name.lower() for name in names}


def _build_clip(
    visible: list | None, thermal: list | None, boxes: np.ndarray, source: object, set_name: str
) -> Track:
    frames = len(visible or thermal or [])
    if len(boxes) != frames:
        raise UserError(f"{source} has {len(boxes)} rows for {frames} frames: give each frame one row")
    return Track(visible, thermal, np.nan_to_num(boxes), set_name=set_name)


def _read_tracks(visible: list | None, thermal: list | None, path: Path, set_name: str) -> list[Track]:
    """Read a table of ``frame,id,x,y,w,h`` rows, both counted from 1."""
    rows = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(6), ndmin=2)
    tracks = []
    for target_id in np.unique(rows[:, 1]):
        boxes = np.zeros((len(visible or thermal or []), 4))
        selected = rows[(rows[:, 1] == target_id) & (rows[:, 0] <= len(boxes))]
        boxes[selected[:, 0].astype(int) - 1] = selected[:, 2:]
        tracks.append(Track(visible, thermal, boxes, set_name=set_name))
    return tracks


def _read_pair(directory: Path, corpus: Corpus) -> bool:
    """LasHeR, RGBT234, GTOT, VTUAV and a user's own pair directories."""
    if not is_pair_directory(directory):
        return False
    pair, set_name = open_pair(directory), directory.resolve().parent.name
    if (directory / "groundtruth.csv").is_file():
        streams = [
            (stream.files or unpack_video(stream.path)) if stream else None
            for stream in (pair.visible, pair.thermal)
        ]
        corpus.add_video(_read_tracks(streams[0], streams[1], directory / "groundtruth.csv", set_name))
        return True
    labelled = np.arange(0, len(pair), pair.truth_step)

    def frames(stream: Stream | None) -> list[Path] | None:
        if not stream:
            return None
        files = stream.files or unpack_video(stream.path)
        return [files[min(round(index * stream.count / len(pair)), len(files) - 1)] for index in labelled]

    visible, thermal = frames(pair.visible), frames(pair.thermal)
    track = _build_clip(visible, thermal, pair.truths()[0], f"the annotation of {directory}", set_name)
    track.rig = pair.rig
    corpus.add(track)
    return True


def _read_sequence(directory: Path, corpus: Corpus) -> bool:
    """A LaSOT or GOT-10k sequence, without the frames that it marks as not showing the target."""
    annotation = directory / "groundtruth.txt"
    if not annotation.is_file():
        return False
    frames = list_images(directory / "img" if (directory / "img").is_dir() else directory)
    track = _build_clip(frames, None, read_boxes(annotation), annotation, directory.resolve().parent.name)
    for name in ("full_occlusion.txt", "out_of_view.txt", "absence.label"):
        if (directory / name).is_file():
            flags = (directory / name).read_text(encoding="utf-8-sig").replace(",", " ").split()
            if len(flags) != len(frames) or set(flags) - {"0", "1"}:
                raise UserError(
                    f"{directory / name} needs one 0 or 1 for each of {len(frames)} frames: fix it"
                )
            track.boxes[np.array(flags) == "1"] = 0
    corpus.add(track)
    return True


def _read_trackingnet(directory: Path, corpus: Corpus) -> bool:
    """One chunk, such as TRAIN_0."""
    if not ((directory / "anno").is_dir() and (directory / "frames").is_dir()):
        return False
    for annotation in sorted((directory / "anno").glob("[!.]*.txt")):
        frames = list_images(directory / "frames" / annotation.stem)
        corpus.add(_build_clip(frames, None, read_boxes(annotation), annotation, directory.name))
    return True


def _read_coco(directory: Path, corpus: Corpus) -> bool:
    listings = sorted(directory.glob("annotations/instances_train*.json"))
    for listing in listings:
        split = listing.stem.removeprefix("instances_")
        images = directory / split if (directory / split).is_dir() else directory / "images" / split
        try:
            table = json.loads(listing.read_bytes())
            boxes = defaultdict(list)
            for row in table["annotations"]:
                if not row.get("iscrowd"):
                    boxes[row["image_id"]].append(row["bbox"])
            for entry in table["images"]:
                found = np.array(boxes[entry["id"]], float).reshape(-1, 4)
                corpus.add_still(images / entry["file_name"], None, found, directory.name)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{listing} is not a COCO annotation ({error!r}): download it again") from error
    return bool(listings)


def _read_imagenet_det(directory: Path, corpus: Corpus) -> bool:
    annotations = directory / "Annotations/DET/train"
    for path in sorted(annotations.rglob("[!.]*.xml")):
        try:
            rows = [
                [float(box.findtext(key, "")) for key in ("xmin", "ymin", "xmax", "ymax")]
                for box in ElementTree.parse(path).iter("bndbox")
            ]
        except (ElementTree.ParseError, ValueError) as error:
            raise UserError(f"{path} is not a DET annotation ({error}): fix or remove it") from error
        boxes = np.array(rows).reshape(-1, 4)
        boxes[:, 2:] -= boxes[:, :2]
        image = directory / "Data/DET/train" / path.relative_to(annotations).with_suffix(".JPEG")
        corpus.add_still(image, None, boxes, directory.name)
    return annotations.is_dir()


def _read_archive(path: Path, corpus: Corpus) -> None:
    try:
        with tarfile.open(path, "r:") as archive:
            members = [m for m in archive if m.isfile() and not PurePath(m.name).name.startswith(".")]
    except tarfile.TarError as error:
        raise UserError(f"{path} is not a plain tar archive ({error}): unpack it") from error
    _read_loose_files({m.name: TarMember(path, m.name, m.offset_data, m.size) for m in members}, path, corpus)


def _read_loose_files(files: dict[str, File], source: Path, corpus: Corpus) -> None:
    """Files that share a name: a photo and its mask or boxes, a clip and its boxes, an RGB-T pair."""
    groups: dict[str, dict[str, File]] = defaultdict(dict)
    for name, file in files.items():
        path = PurePath(name)
        role = path.suffix.lower()
        if PurePath(path.stem).suffix in (".visible", ".thermal"):
            path, role = path.with_suffix(""), PurePath(path.stem).suffix
        role = "photo" if role in PHOTO_SUFFIXES else "video" if role in VIDEO_SUFFIXES else role
        groups[str(path.with_suffix(""))][role] = file
    is_thermal = source.name.lower().startswith(("thermal", "infrared"))
    for group in groups.values():
        image, video, text = group.get("photo") or group.get(".png"), group.get("video"), group.get(".txt")
        boxes = np.zeros((0, 4))
        if text and len(group) > 1:
            boxes = parse_boxes(text.read_bytes().decode("utf-8-sig", "replace"), str(text))
        if ".visible" in group and ".thermal" in group:
            corpus.add_still(group[".visible"], group[".thermal"], boxes, source.stem)
        elif "photo" in group and ".png" in group:
            corpus.cutouts.append(Cutout(group["photo"], group[".png"]))
            corpus.add_still(group["photo"], None, boxes, source.stem)
        elif text and image:
            corpus.add_still(None if is_thermal else image, image if is_thermal else None, boxes, source.stem)
        elif isinstance(video, Path) and (text or ".csv" in group):
            frames, set_name = unpack_video(video), f"{source.name}/{video.stem.partition('_')[0]}"
            visible, thermal = (None, frames) if is_thermal else (frames, None)
            if text:
                corpus.add(_build_clip(visible, thermal, boxes, text, set_name))
            else:
                corpus.add_video(_read_tracks(visible, thermal, video.with_suffix(".csv"), set_name))


READERS: tuple[Callable[[Path, Corpus], bool], ...] = (
    _read_pair,
    _read_sequence,
    _read_trackingnet,
    _read_coco,
    _read_imagenet_det,
)
