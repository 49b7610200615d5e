"""``python -m training``: train or fine-tune a tracker."""

import argparse
import ctypes
import os
import platform
import shlex
from dataclasses import replace
from pathlib import Path

from runtime.bootstrap import run_command
from runtime.errors import UserError
from runtime.utils.log import logger
from training.recipe import load_recipe


def build_parser() -> argparse.ArgumentParser:
    """Build the command's argument parser."""
    parser = argparse.ArgumentParser(prog="python -m training", description="Train or fine-tune a tracker.")
    parser.add_argument(
        "--data", type=Path, nargs="+", required=True, help="data sets, pair directories, archives"
    )
    parser.add_argument("--recipe", default="finetune", help="a shipped recipe's name, or a .toml file")
    parser.add_argument("--model", help="train this model instead of the recipe's")
    parser.add_argument("--weights", type=Path, help="start from these weights instead of the recipe's")
    parser.add_argument("--val", type=Path, help="pair directories to track for validation")
    parser.add_argument("--steps", type=int, help="scale the recipe to this many steps")
    parser.add_argument("--output", type=Path, help="the run's directory (default: runs/MODEL-RECIPE)")
    return parser


def _disable_heap_trimming() -> None:
    """Stop glibc from returning each large tensor to the kernel, which costs page faults on the next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def main() -> None:
    """Train, and say how to use the result."""
    args = build_parser().parse_args()
    recipe = load_recipe(args.recipe)
    if args.steps is not None:
        if args.steps < 1:
            raise UserError(f"--steps {args.steps} trains nothing: give 1 or more")
        recipe = recipe.scale_steps(args.steps)
    recipe = replace(recipe, model=args.model or recipe.model)
    name = Path(args.recipe).stem
    directory = args.output or Path("runs") / (name if recipe.model in name else f"{recipe.model}-{name}")

    import torch
    from torch import distributed

    from runtime.sources import find_pairs, open_pair
    from training.data.readers import read_corpus
    from training.initialization import initialize_network
    from training.trainer import Trainer

    _disable_heap_trimming()
    torch.set_flush_denormal(True)
    held_out = find_pairs(args.val) if args.val else []
    corpus = read_corpus(args.data, held_out)
    logger.info(
        f"{len(corpus.clips)} clips, {len(corpus.stills)} boxes in stills, {len(corpus.cutouts)} cut-outs"
    )
    origin = repr([str(path.resolve()) for path in [*args.data, args.weights] if path])
    network = initialize_network(recipe, args.weights)
    trainer = Trainer(recipe, network, corpus, [open_pair(path) for path in held_out], directory, origin)
    if args.weights and args.weights.resolve() == trainer.weights_path.resolve():
        raise UserError(f"this run would overwrite {args.weights}: choose another OUTPUT= directory")
    if "RANK" in os.environ:
        distributed.init_process_group()
    try:
        trainer.train()
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()
    if trainer.rank == 0:
        logger.info(
            f"wrote {trainer.weights_path}; next: make onnx WEIGHTS={shlex.quote(str(trainer.weights_path))}"
        )


if __name__ == "__main__":
    run_command(main)
