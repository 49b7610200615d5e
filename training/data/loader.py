"""An endless stream of batches: patches flow from disk into pools, from which the composer samples."""

import os
from collections import deque
from collections.abc import Iterator

import cv2
import torch

from models.base import Network
from runtime.errors import UserError
from training.data.composer import Batch, Composer
from training.data.corpus import Corpus
from training.data.patches import PatchStream, Pool
from training.recipe import Stage

# For every 16 targets of a batch: each pool's capacity (1.6 GB in all), and the patches added per iteration.
POOL_CAPACITIES = {"clips": 800, "stills": 700, "scenes": 1000, "cutouts": 4000}
REFILL_COUNTS = {"clips": 3, "stills": 2, "scenes": 2, "cutouts": 8}
WARMUP_ITERATIONS = 60
GPU_BATCH_COUNT = 4  # Composing is many small operations, so a GPU composes this many batches at once.
MAX_WORKER_COUNT = 8
MIRROR_DELAY = 24  # Each batch is used again, mirrored, after this many others.


def generate_batches(
    corpus: Corpus, stage: Stage, network: Network, device: torch.device, seed: list[int]
) -> Iterator[Batch]:
    """Yield batches for ``stage``, reproducibly for a ``seed``."""
    corpus = corpus.select(stage.data)
    if not len(corpus):
        raise UserError(f"stage {stage.name!r} trains on {stage.data} data and DATA= holds none: add some")
    scale = max(1, stage.targets // 16)
    counts = {kind: count * scale for kind, count in REFILL_COUNTS.items()}
    # On a CPU, the cores are better spent on the network than on workers.
    worker_count, batch_count = 0, 1
    if device.type == "cuda":
        worker_count, batch_count = min(MAX_WORKER_COUNT, os.cpu_count() or 1), GPU_BATCH_COUNT
        cv2.setNumThreads(0)  # Its threads do not survive the workers' fork.
    loader = torch.utils.data.DataLoader(
        PatchStream(corpus, counts, stage.mix, seed), None, num_workers=worker_count
    )
    pools: dict[str, Pool] = {}
    composer = Composer(pools, stage.mix, network.crop, network.tracking)
    used: deque[Batch] = deque()
    for iteration, refill in enumerate(loader):
        for kind, patches in refill.items():
            if kind not in pools:
                pools[kind] = Pool(patches, POOL_CAPACITIES[kind] * scale, device)
            pools[kind].add(patches)
        if iteration * scale >= min(WARMUP_ITERATIONS, stage.steps):
            with device:
                batches = composer.compose(stage.targets, batch_count)
            for batch in batches:
                yield batch
                used.append(batch)
                if len(used) > MIRROR_DELAY:
                    yield used.popleft().mirror()
