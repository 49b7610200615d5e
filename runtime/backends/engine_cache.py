"""The cache of built engines, keyed by bundle and platform."""

import fcntl
import hashlib
import json
import shlex
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Optional

from runtime.bundle import RANGES_FILE, SHIPPED, Bundle
from runtime.errors import UserError
from runtime.utils.files import get_cache_directory, write_atomically
from runtime.utils.log import logger

PRECISIONS = ("fp32", "fp16", "int8")
DEFAULT_RECORD = "default"


class EngineSet(NamedTuple):
    """Verified engines: their actual precision, the hash of their calibration data, and each graph's file."""

    precision: str
    calibration: str
    files: Dict[str, Path]


class FailedAttempt(NamedTuple):
    """A build attempt that gave no verified engines.

    Attributes:
        build: The model and the platform.
        attempt: The precision and the builder options.
        reason: The builder's error, or the verification figures and the first output that differs.
        context_lost: Whether it left the CUDA context unusable, which ends the process's attempts.
    """

    build: str
    attempt: str
    reason: str
    context_lost: bool = False


def read_failures(path: Path) -> List[FailedAttempt]:
    """Return the attempts in the failure log at ``path``; none if it is missing or corrupt."""
    try:
        return [FailedAttempt(**fields) for fields in json.loads(path.read_bytes())]
    except (OSError, ValueError, TypeError):
        return []


def write_failures(path: Path, failures: List[FailedAttempt]) -> None:
    """Replace the failure log at ``path``, or delete it if ``failures`` is empty."""
    if failures:
        write_atomically(path, json.dumps([failure._asdict() for failure in failures], indent=1).encode())
    elif path.exists():
        path.unlink()


def list_failures() -> List[FailedAttempt]:
    """Return the logged failures of every bundle and precision."""
    paths = sorted(get_cache_directory().glob("engines/*/*.failures"))
    return [failure for path in paths for failure in read_failures(path)]


def check_precision(precision: str) -> None:
    """Raise unless ``precision`` is one of ``PRECISIONS``."""
    if precision not in PRECISIONS:
        raise UserError(f"no precision {precision!r}: choose from {', '.join(PRECISIONS)}")


def format_build_command(bundle: Bundle, precision: Optional[str]) -> str:
    """Return the ``make`` command that builds the engines of ``bundle``."""
    model = bundle.model if bundle.directory == SHIPPED / bundle.model else shlex.quote(str(bundle.directory))
    return f"make engine MODEL={model} PRECISION={precision or 'fp16'}"


def _hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


class EngineCache:
    """One bundle's engines for one platform.

    Engine files are content-addressed. A JSON record for each precision lists them and is written last,
    which makes a build atomic for readers.

    Args:
        bundle: The model.
        platform_id: The library, its version and the processor; engines work on no other.
    """

    def __init__(self, bundle: Bundle, platform_id: str) -> None:
        self.bundle, self.platform_id = bundle, platform_id
        root = get_cache_directory() / "engines"
        ranges = bundle.directory / RANGES_FILE
        key: Any = [[name, graph.sha256, graph.sensitive] for name, graph in sorted(bundle.graphs.items())]
        key += [platform_id, _hash_bytes(ranges.read_bytes()) if ranges.is_file() else None]
        self.directory = root / f"{bundle.model}-{_hash_bytes(json.dumps(key, sort_keys=True).encode())}"
        self.timing_cache_path = root / f"timings-{_hash_bytes(platform_id.encode())}.cache"

    def load(self, precision: Optional[str]) -> EngineSet:
        """Return the engines that are registered for ``precision``, or for None the default ones."""
        fix = f"run `{format_build_command(self.bundle, precision)}`"
        path = self.directory / f"{precision or DEFAULT_RECORD}.json"
        if not path.is_file():
            kind = f"{precision} engine" if precision else "engine"
            raise UserError(f"no {kind} of {self.bundle.model} is built for {self.platform_id}: {fix}")
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            engine_set = self._read_record(path)
            if all(file.stem == _hash_bytes(file.read_bytes()) for file in engine_set.files.values()):
                return engine_set
        raise UserError(f"the engine in {self.directory} is truncated or was replaced: {fix}")

    def store(self, precision: str, calibration: str, engines: Dict[str, bytes]) -> EngineSet:
        """Write verified ``engines``. :meth:`load` finds them only after :meth:`register`."""
        files = {name: self.directory / f"{_hash_bytes(data)}.engine" for name, data in engines.items()}
        for name, path in files.items():
            write_atomically(path, engines[name])
        return EngineSet(precision, calibration, files)

    def register(self, name: str, engine_set: EngineSet) -> None:
        """Write the record ``name``, a precision or :data:`DEFAULT_RECORD`; delete unreferenced engines."""
        record = dict(
            engine_set._asdict(), files={graph: path.name for graph, path in engine_set.files.items()}
        )
        write_atomically(self.directory / f"{name}.json", json.dumps(record).encode())
        unused = set(self.directory.glob("*.engine"))
        for path in self.directory.glob("*.json"):
            with suppress(ValueError, KeyError, TypeError):
                unused -= set(self._read_record(path).files.values())
        for path in unused:
            path.unlink()

    def get_failure_log(self, precision: str) -> Path:
        """Return the path of the log of failed attempts in the latest build of ``precision``."""
        return self.directory / f"{precision}.failures"

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the lock that serializes builds; a board has memory for only one."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with (self.directory.parent / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                logger.warning("waiting for another build to finish")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _read_record(self, path: Path) -> EngineSet:
        record = json.loads(path.read_bytes())
        files = {graph: self.directory / record["files"][graph] for graph in self.bundle.graphs}
        return EngineSet(record["precision"], record["calibration"], files)
