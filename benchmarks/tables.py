"""Tables of strings for the terminal and for Markdown. The first row is the header."""

import re
from typing import Sequence

from tabulate import tabulate


def format_table(rows: Sequence[Sequence[str]], label_count: int = 1, markdown: bool = False) -> str:
    """Format ``rows`` with the first ``label_count`` columns aligned left, and the others right."""
    cells = [[escape_markdown(cell) if markdown else cell for cell in row] for row in rows]
    alignments = ["left"] * label_count + ["right"] * (len(rows[0]) - label_count)
    style = "pipe" if markdown else "plain"
    return tabulate(cells, "firstrow", style, disable_numparse=True, colalign=alignments)


def escape_markdown(text: str) -> str:
    """Escape the characters of ``text`` that Markdown would interpret."""
    return re.sub(r"([\\|<>*_\[\]`])", r"\\\1", text)
