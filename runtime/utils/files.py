"""Atomic file writes, and the cache directory."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the suffix of ``path``; it replaces ``path`` if the block succeeds."""
    if path.is_char_device() or path.is_fifo() or path.is_symlink():  # Such as /dev/null and /dev/stdout.
        yield path
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.stem}.{os.getpid()}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        with suppress(FileNotFoundError):
            temporary_path.unlink()


def write_atomically(path: Path, data: bytes) -> None:
    """Replace ``path`` with ``data`` in one step."""
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(data)


def get_cache_directory() -> Path:
    """Return the directory for files that can be regenerated."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rgbt-tracker"
