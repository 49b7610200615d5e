"""Build and verify a model's engines for this machine."""

import argparse
import shlex
import sys
from pathlib import Path

from engines.build import build
from runtime.backends.factory import BACKENDS
from runtime.bundle import DEFAULT_MODEL, load_bundle
from runtime.utils.log import logger


def main() -> None:
    """Run ``python -m engines``."""
    parser = argparse.ArgumentParser(prog=sys.argv[0], description=__doc__)
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, help="a shipped model's name or a bundle's directory"
    )
    parser.add_argument("--precision", default="fp16", type=str.lower, help="fp32, fp16 (default) or int8")
    parser.add_argument("--calib", type=Path, help="sequences to calibrate INT8 on")
    parser.add_argument("--backend", default="auto", help=", ".join(BACKENDS))
    args = parser.parse_args()
    precision = build(load_bundle(args.model), args.precision, args.calib, args.backend)
    options = "".join(
        f" --{name} {shlex.quote(getattr(args, name))}"
        for name in ("model", "backend")
        if getattr(args, name) != parser.get_default(name)
    )
    logger.info(f"next: python -m runtime.track --video pair/{options} --precision {precision}")
