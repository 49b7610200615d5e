"""A tolerant parser of numeric text tables, for box files and point files."""

import re
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import List, NamedTuple, Optional, Sequence

import numpy as np

from runtime.errors import UserError

_SEPARATORS_TO_SPACES = str.maketrans(",;|\"'()[]\x1a\ufeff\u2212", " " * 11 + "-")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_COMMENT = re.compile(r"#( .*)?$", re.MULTILINE)
_ACCOUNTING_NEGATIVE = re.compile(r"\([\d.]+\)")  # A spreadsheet's negative number, unlike "(1, 2)".
_FOUR_PAIRS = re.compile(r"\s*(-?\d+,\d+ +){3}-?\d+,\d+\s*")


class Table(NamedTuple):
    """Numbers, and the lower-case names of their columns if a header gave one for each."""

    values: np.ndarray
    columns: List[str]

    def select_columns(self, patterns: Sequence[str]) -> Optional[np.ndarray]:
        """Return the columns whose names match the regular expressions ``patterns``, or None."""
        matches = [[i for i, name in enumerate(self.columns) if re.fullmatch(s, name)] for s in patterns]
        return self.values[:, [indices[0] for indices in matches]] if all(matches) else None


def read_text(path: Path) -> str:
    """Return the UTF-8 text of ``path``, without a byte-order mark."""
    return Path(path).read_text(encoding="utf-8-sig", errors="replace")


def parse_table(text: str, name: str, expected: str) -> Table:
    """Parse rows of numbers, skipping empty rows, comments after ``# ``, and titles above the first row.

    Args:
        text: Fields separated by commas, semicolons, tabs or spaces. With semicolons or tabs, a comma
            between two digits is a decimal comma.
        name: The name of the input in error messages.
        expected: The description of a valid row in error messages.
    """
    if "\0" in text:
        raise UserError(f"{name} is not UTF-8 text: save it as UTF-8, with {expected} on each row")
    lines = text.splitlines()
    start = next((i for i, line in enumerate(lines) if _is_data(line)), None)
    if start is None:
        raise UserError(f"{name} has no numbers: give {expected}")
    rows = _split_fields(lines[start:], name)
    # Use the most common length, so that the error names a malformed first row and not the next.
    width = Counter(filter(None, map(len, rows[:9]))).most_common(1)[0][0]
    header = next(
        (line for line in reversed(lines[:start]) if line.translate(_SEPARATORS_TO_SPACES).strip()), ""
    )
    columns = _parse_column_names(header, width)
    # Named columns may contain text, such as file names or remarks.
    text_columns = {
        i for i in range(len(columns)) if not any(_is_number(f) for row in rows for f in row[i : i + 1])
    }
    if text_columns:
        columns, *rows = (
            [field for i, field in enumerate(row) if i not in text_columns] for row in [columns, *rows]
        )
        width = len(columns)
    try:
        if not set(map(len, rows)) <= {0, width}:
            raise ValueError("rows of unequal length")
        return Table(np.fromiter(map(float, chain.from_iterable(rows)), float).reshape(-1, width), columns)
    except ValueError:
        invalid_index = start + next(
            i for i, row in enumerate(rows) if row and (len(row) != width or not all(map(_is_number, row)))
        )
        raise UserError(
            f"{name}, row {invalid_index + 1}: cannot read {lines[invalid_index][:60]!r}; "
            f"every row needs {expected}"
        ) from None


def _split_fields(lines: List[str], name: str) -> List[List[str]]:
    """Return the fields of each line. For speed, substitutions run on the whole text, and only if needed."""
    body = "\n".join(lines)
    if "#" in body:
        body = _COMMENT.sub("", body)
    if "(" in body:
        body = _ACCOUNTING_NEGATIVE.sub("?", body)
    decimal_commas = (
        re.search(r"[\d\"] *[;\t]\s*\"?-?\d", lines[0]) and "," in body and _DECIMAL_COMMA.search(body)
    )
    if _FOUR_PAIRS.fullmatch(lines[0]) or (decimal_commas and re.search(r"\d\.\d", body)):
        raise UserError(f"{name}: its commas and points are ambiguous; write numbers as 1234.5")
    if decimal_commas:
        body = _DECIMAL_COMMA.sub(".", body)
    return list(map(str.split, body.translate(_SEPARATORS_TO_SPACES).split("\n")))


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _is_data(line: str) -> bool:
    """Return whether ``line`` is a data row and not a title: at least half of its fields are numbers."""
    fields = _COMMENT.sub("", line).translate(_SEPARATORS_TO_SPACES).split()
    return bool(fields) and 2 * sum(map(_is_number, fields)) >= len(fields) + (not _is_number(fields[0]))


def _parse_column_names(header: str, width: int) -> List[str]:
    header = re.sub(r"\(.*?\)|\[.*?\]", "", header.lower())
    for fields in (re.split(r"[,;\t|]", header), header.split()):
        names = list(filter(None, (re.sub(r"[\W_]", "", field) for field in fields)))
        if len(names) == width:
            return names
    return []
