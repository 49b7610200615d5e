"""Reading a tracker's result files from a directory or a zip archive."""

import zipfile
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Callable, Dict, Iterable, List

import numpy as np

from runtime.boxes import extract_boxes
from runtime.errors import UserError
from runtime.utils.tables import parse_table


def read_results(source: Path, names: List[str], rounded: bool) -> Dict[str, np.ndarray]:
    """Read each sequence's boxes from ``<sequence>.txt`` or ``<tracker>_<sequence>.txt``, at any depth.

    Args:
        source: A directory or a zip archive.
        names: The sequences, all of which must be there.
        rounded: Round the numbers as they are stored, as the benchmarks' toolkits do. For eight numbers a
            row that rounds the corners, which differs from rounding the width and height.
    """

    def read_all(files: Iterable[str], read: Callable[[str], bytes]) -> Dict[str, np.ndarray]:
        boxes = {}
        for name, file in _match_files(files, names, source).items():
            label = f"{source}/{file}"
            table = parse_table(read(file).decode("utf-8-sig", "replace"), label, "x,y,w,h")
            boxes[name] = extract_boxes(
                table._replace(values=table.values.round()) if rounded else table, label
            )
        return boxes

    if source.is_dir():
        files = (str(path.relative_to(source)) for path in source.rglob("*"))
        return read_all(files, lambda file: (source / file).read_bytes())
    if not source.exists():
        raise UserError(
            f"{source} does not exist: --results names files to score, --output a directory to write"
        )
    try:
        with zipfile.ZipFile(source) as archive:
            return read_all(archive.namelist(), archive.read)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise UserError(
            f"cannot unpack {source} ({error}): name a directory or a zip of result files"
        ) from error


def _match_files(files: Iterable[str], names: List[str], source: Path) -> Dict[str, str]:
    """Return each sequence's file. All share one prefix, so that ``car`` never matches ``red_car.txt``."""
    expected = {f"{name}.txt".lower(): name for name in names}
    by_prefix: Dict[str, Dict[str, str]] = defaultdict(dict)
    for file in files:
        if any(part.startswith((".", "__MACOSX")) for part in Path(file).parts):
            continue
        for prefix_length in [0] + [i + 1 for i, character in enumerate(file) if character in "/_"]:
            if file[prefix_length:].lower() in expected:
                by_prefix[file[:prefix_length]][expected[file[prefix_length:].lower()]] = file
    if len(by_prefix.get("", ())) == len(names):
        return by_prefix[""]
    complete_prefixes = sorted(prefix for prefix, matches in by_prefix.items() if len(matches) == len(names))
    if len(complete_prefixes) > 1:
        raise UserError(
            f"{source} contains several results ({complete_prefixes[0]}*, {complete_prefixes[1]}*): "
            "name one tracker's directory"
        )
    if not complete_prefixes:
        best = max(by_prefix.values(), key=len, default={})
        missing = [name for name in names if name not in best]
        suffix = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        raise UserError(
            f"{source} has no result for {', '.join(missing[:3])}{suffix}: "
            f"add {missing[0]}.txt, or check --dataset"
        )
    return by_prefix[complete_prefixes[0]]
