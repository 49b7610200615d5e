"""Tracking a data set into result files, in parallel and resumably."""

import hashlib
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, NamedTuple, Optional

from tqdm import tqdm

import runtime
from benchmarks.accuracy.one_pass import run_one_pass
from runtime import Tracker
from runtime.boxes import format_box_row
from runtime.bundle import DEFAULT_MODEL, load_bundle
from runtime.errors import UserError
from runtime.rig import Rig
from runtime.sources import FileSequence
from runtime.synthetic import render_sequence
from runtime.tracking.sequence import track_frames
from runtime.utils.files import write_atomically
from runtime.utils.log import logger

_STAMP_DIRECTORY = ".finished"


class TrackerConfig(NamedTuple):
    """The tracker to evaluate, and the streams that it sees."""

    model: str = DEFAULT_MODEL
    backend: str = "auto"
    precision: Optional[str] = None
    paper: bool = False
    streams: str = "both"

    def open_tracker(self, threads: Optional[int] = None, rig: Optional[Rig] = None) -> Tracker:
        """Open a new tracker with this configuration."""
        return Tracker(self.model, self.backend, self.precision, threads, rig, self.paper)


def compute_fingerprint(config: TrackerConfig) -> Dict[str, Any]:
    """Return the resolved ``config``, and a ``key`` that changes with anything that could change a box.

    One frame's prediction identifies the engine, whose calibration is not part of any setting.
    """
    bundle = load_bundle(config.model)
    with config.open_tracker(threads=1) as tracker:
        frames = list(render_sequence(2, (160, 120)))
        list(track_frames(tracker, frames, frames[0][2]))
        backend = tracker.backend
        prediction = backend.arrays["prediction"].tobytes()
    metadata = config._replace(
        model=bundle.model, backend=backend.name, precision=backend.precision
    )._asdict()
    graphs = [graph.path.read_bytes() for graph in bundle.graphs.values()]
    sources = [*sorted(Path(runtime.__file__).parent.rglob("*.py")), Path(__file__).with_name("one_pass.py")]
    key = compute_hash(
        metadata, bundle.tracking, prediction, *graphs, *(path.read_bytes() for path in sources)
    )
    return dict(metadata, device=backend.device, key=key)


def compute_hash(*parts: Any) -> str:
    """Hash ``parts``: bytes directly, and other values by their ``repr``."""
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part if isinstance(part, bytes) else ascii(part).encode()).digest())
    return total.hexdigest()


def track_dataset(
    config: TrackerConfig, key: str, pairs: Dict[str, FileSequence], directory: Path, jobs: int
) -> None:
    """Write ``<name>.txt`` for each pair, except where the same tracker has finished the same frames."""
    if directory.exists() and any(directory.iterdir()) and not (directory / _STAMP_DIRECTORY).is_dir():
        raise UserError(f"{directory} contains other files: name a new directory with --output")
    (directory / _STAMP_DIRECTORY).mkdir(parents=True, exist_ok=True)
    keys = {name: compute_hash(key, _describe_inputs(pair)) for name, pair in pairs.items()}
    pending_names = [name for name in pairs if not _is_finished(directory, name, keys[name])]
    if len(pending_names) < len(pairs):
        logger.info(f"resuming: {len(pairs) - len(pending_names)} of {len(pairs)} sequences are finished")
    for name in pending_names:  # An interrupted run must not leave a mix of two trackers' results.
        with suppress(FileNotFoundError):
            (directory / f"{name}.txt").unlink()
    stop = threading.Event()
    threads = 1 if min(jobs, len(pending_names)) > 1 else None

    def on_frame() -> None:
        if stop.is_set():
            raise CancelledError
        progress.update()

    def track_sequence(name: str) -> None:
        if stop.is_set():
            return
        try:
            with config.open_tracker(threads, pairs[name].rig) as tracker:
                rows = "".join(
                    map(format_box_row, run_one_pass(tracker, pairs[name], config.streams, on_frame))
                ).encode()
        except UserError as error:
            raise UserError(f"{name}: {error}") from error
        write_atomically(directory / f"{name}.txt", rows)
        write_atomically(directory / _STAMP_DIRECTORY / name, compute_hash(keys[name], rows).encode())

    # Decoding and inference release the GIL, and threads share one CUDA context.
    total = sum(len(pairs[name]) for name in pending_names)
    with tqdm(total=total, unit="frame", disable=None, leave=False) as progress, ThreadPoolExecutor(
        jobs
    ) as pool:
        try:
            for future in as_completed([pool.submit(track_sequence, name) for name in pending_names]):
                future.result()
        finally:
            stop.set()


def _describe_inputs(pair: FileSequence) -> Any:
    """Return the initial box, the rig, and the path, size and timestamps of each file of ``pair``."""
    files = [file for stream in pair.streams for file in stream.files or [stream.path]]
    stats = [(str(file), file.stat()) for file in files]
    rig = pair.rig and (pair.rig.homography.tolist(), pair.rig[1:])
    return (
        pair.start_box(),
        rig,
        [(file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats],
    )


def _is_finished(directory: Path, name: str, key: str) -> bool:
    try:
        return (directory / _STAMP_DIRECTORY / name).read_text() == compute_hash(
            key, (directory / f"{name}.txt").read_bytes()
        )
    except FileNotFoundError:
        return False
