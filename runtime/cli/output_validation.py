"""Checking, before a run, that its outputs are writable and conflict with no other file."""

import os
from pathlib import Path
from typing import Dict, Iterable, List, Optional

from runtime.errors import UserError
from runtime.sources import FileSequence, FrameSource
from runtime.sources.file_streams import VIDEO_SUFFIXES
from runtime.sources.image_io import IMAGE_SUFFIXES, list_directory
from runtime.sources.sequence import ANNOTATION_NAMES, THERMAL_NAMES, VISIBLE_NAMES

# Per-frame attributes that benchmarks keep beside their boxes.
_ATTRIBUTE_SUFFIXES = (".tag", ".label")


def check_outputs(
    outputs: Dict[str, Optional[Path]], source: FrameSource, inputs: Iterable[Optional[Path]]
) -> None:
    """Raise if an output would overwrite an input, an annotation or another output, or join the input.

    Args:
        outputs: Paths by the flag that named them; None where it was not given.
        source: The source of the run.
        inputs: Other files that are read.
    """
    pair = source if isinstance(source, FileSequence) else None
    input_paths = [path for path in inputs if path]
    for stream in pair.streams if pair else ():
        input_paths += [stream.path, *(stream.files or ())]
    input_paths += pair.annotation_files.values() if pair else ()
    flags_by_path: Dict[str, str] = {}
    for flag, path in outputs.items():
        if path is None or path.is_char_device() or path.is_fifo():
            continue
        real_path = Path(os.path.realpath(path))
        problem = _find_path_conflict(real_path, input_paths, pair) or _find_write_error(
            real_path, flag == "--record"
        )
        if not problem and flags_by_path.setdefault(str(real_path), flag) != flag:
            problem = f"is also the file of {flags_by_path[str(real_path)]}"
        if problem:
            raise UserError(f"{flag} {path} {problem}: choose another name")


def check_suffix(flag: str, path: Optional[Path], suffixes: Iterable[str]) -> None:
    """Raise unless ``path``, the value of ``flag``, is None or has one of ``suffixes``."""
    if path and path.suffix.lower() not in suffixes:
        raise UserError(f"{flag} {path} names no known format: end it with one of {', '.join(suffixes)}")


def _find_path_conflict(path: Path, input_paths: List[Path], pair: Optional[FileSequence]) -> Optional[str]:
    name, suffix = path.name.lower(), path.suffix.lower()
    if path.exists():
        if name in ANNOTATION_NAMES or suffix in _ATTRIBUTE_SUFFIXES:
            return "would overwrite an annotation file"
        if any(other.exists() and path.samefile(other) for other in input_paths):
            return "would overwrite an input"
    if not pair or not path.parent.is_dir():
        return None
    if suffix in IMAGE_SUFFIXES and any(path.parent.samefile(stream.path) for stream in pair.streams):
        return "would become a frame of the input"
    if pair.directory and path.parent.samefile(pair.directory):
        if name in ANNOTATION_NAMES and pair.annotation_files:
            return "would be read as the directory's annotations"
        if suffix in ("", *VIDEO_SUFFIXES) and path.stem.lower() in VISIBLE_NAMES + THERMAL_NAMES:
            return "would be read as a stream of the input"
    return None


def _find_write_error(path: Path, is_directory: bool) -> Optional[str]:
    if path.exists() and path.is_dir() != is_directory:
        return "is a file" if is_directory else "is a directory"
    if path.is_dir() and list_directory(path):
        return "is not empty"
    nearest = next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        return f"cannot be written, because of {nearest}"
    return None
