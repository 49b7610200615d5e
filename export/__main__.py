"""Export weights as a bundle: ONNX graphs, reference cases and INT8 ranges."""

import argparse
import shlex
import sys
from pathlib import Path

from runtime.bootstrap import run_command
from runtime.bundle import DEFAULT_MODEL, SHIPPED
from runtime.errors import UserError
from runtime.utils.log import logger


def main() -> None:
    """Run ``python -m export``."""
    parser = argparse.ArgumentParser(prog=sys.argv[0], description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="the model whose shipped weights to export")
    parser.add_argument("--weights", type=Path, help="a .safetensors file to export instead")
    parser.add_argument("--calib", type=Path, help="sequences to take the INT8 ranges from")
    parser.add_argument("--output", type=Path, help="the bundle's directory")
    parser.add_argument("--print-folder", action="store_true", help="print the bundle's directory to stdout")
    args = parser.parse_args()
    try:
        from export.bundle import export_bundle
        from models.serialization import get_shipped_weights, load_network
    except ModuleNotFoundError as error:
        raise UserError(f"exporting needs {error.name}: run `make onnx` on a workstation") from error

    if args.weights:
        # Files of one name in different directories get different bundles.
        names = dict.fromkeys([args.weights.parent.name, args.weights.stem])
        directory = Path("bundles", "-".join(names).lstrip("-."))
    else:
        directory = SHIPPED / args.model
    directory = args.output or directory
    network = load_network(args.weights or get_shipped_weights(args.model))
    is_written = export_bundle(network, directory, args.calib)
    logger.info(f"wrote {directory}" if is_written else f"{directory} is up to date")
    if args.print_folder:
        print(directory)
    elif args.weights or args.output:
        name = shlex.quote(str(directory))
        logger.info(
            f"next: make engine MODEL={name}\n      python -m runtime.track --model {name} --video pair/"
        )


if __name__ == "__main__":
    run_command(main)
