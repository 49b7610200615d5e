"""TensorRT's calibration cache: its text format, and its invalidation key."""

import hashlib
import json
import struct
from typing import List, Set

from calibration.reference import Ranges
from calibration.samples import Sample


def hash_samples(samples: List[Sample]) -> str:
    """Hash ``samples``, which depend on both the data and the preprocessing."""
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(json.dumps(sorted(sample)).encode())
        for name in sorted(sample):
            digest.update(sample[name].tobytes())
    return digest.hexdigest()[:16]


def serialize_cache(ranges: Ranges, header: str) -> bytes:
    """Return a cache of ``ranges``: each tensor's scale as the bits of a big-endian float."""
    lines = [
        f"{name}: {struct.pack('>f', max(-low, high) / 127).hex()}" for name, (low, high) in ranges.items()
    ]
    return "\n".join([header, *lines, ""]).encode()


def list_cached_tensors(cache: bytes) -> Set[str]:
    """Return the tensors that ``cache`` has a scale for. Their names may contain colons."""
    return {line.rpartition(":")[0] for line in cache.decode().splitlines()[1:] if ":" in line}
