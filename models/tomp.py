"""``python -m models.tomp``: start the full DDFNet from a ToMP-50 checkpoint, without running its code."""

import argparse
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from models.ddfnet import DDFNet
from models.serialization import save_network
from runtime.bootstrap import run_command
from runtime.errors import UserError
from runtime.utils.log import logger

_PREDICTOR = "head.filter_predictor."


class _Placeholder:
    """A placeholder for a pickled class."""

    def __init__(self, *_: Any) -> None:
        pass


def _read_state(path: Path) -> Mapping[str, Tensor]:
    if path.is_file() and not zipfile.is_zipfile(path):
        raise UserError(
            f"{path} is not a ToMP-50 checkpoint in PyTorch's zip format: if it is an older one that you "
            "trust, load it in ToMP's own environment and write it again with torch.save"
        )
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    placeholders: list[Any] = [(type("Placeholder", (_Placeholder,), {}), name) for name in names]
    with torch.serialization.safe_globals(placeholders):
        return torch.load(path, "cpu", weights_only=True)["net"]


def _convert_predictor(state: Mapping[str, Tensor], network: DDFNet) -> dict[str, Tensor]:
    """Return ToMP's head under this project's names."""
    converted = {"foreground": state[_PREDICTOR + "query_embed_fg.weight"][0]}
    embedding = state.get(_PREDICTOR + "query_embed_test.weight")
    converted["search_embedding"] = (
        torch.zeros_like(converted["foreground"]) if embedding is None else embedding[0]
    )

    def copy_layer(target: str, source: str) -> None:
        converted.update(
            {target + key[len(source) :]: v for key, v in state.items() if key.startswith(source + ".")}
        )

    def copy_attention(source: str, **target: str) -> None:
        copy_layer(target.pop("output"), source + ".out_proj")
        for kind in ("weight", "bias"):
            parts = dict(zip(("query", "key", "value"), state[f"{source}.in_proj_{kind}"].chunk(3)))
            converted.update({f"{name}.{kind}": parts[part] for part, name in target.items()})

    predictor = network.predictor
    for stack, layers in (("encoder", predictor.encoder), ("decoder", predictor.decoder)):
        for index in range(len(layers)):
            target, source = f"{stack}.{index}.", f"{_PREDICTOR}transformer.{stack}.layers.{index}."
            attention, norms = "self_attn", ["attention_norm", "output_norm"]
            if stack == "decoder":
                copy_attention(source + attention, value=target + "self_value", output=target + "self_output")
                attention, norms = "multihead_attn", ["self_norm", *norms]
            parts = ("query", "key", "value", "output")
            copy_attention(source + attention, **{part: f"{target}attention.{part}" for part in parts})
            copy_layer(target + "linear1", source + "linear1")
            copy_layer(target + "linear2", source + "linear2")
            for number, norm in enumerate(norms, 1):
                copy_layer(target + norm, f"{source}norm{number}")
    for index in range(len(predictor.tower)):
        copy_layer(f"tower.{index}", f"head.bb_regressor.tower.{3 * index}")
        copy_layer(f"tower_norm.{index}", f"head.bb_regressor.tower.{3 * index + 1}")
    copy_layer("box_encoder", _PREDICTOR + "box_encoding")
    copy_layer("decoder_norm", _PREDICTOR + "transformer.decoder.norm")
    copy_layer("score_filter", "head.classifier.linear")
    copy_layer("box_filter", "head.bb_regressor.linear")
    copy_layer("output_conv", "head.bb_regressor.bbreg_layer")
    return converted


def ddfnet_from_tomp(path: Path) -> DDFNet:
    """DDFNet with ToMP's backbone in both streams, ToMP's head, and its fusion modules switched off."""
    network = DDFNet("ddfnet", branches=[], afm=False, efm=False)
    try:
        state = _read_state(path)
        for backbone in network.get_backbones():
            backbone.load_imagenet({key.removeprefix("feature_extractor."): v for key, v in state.items()})
        network.embed.load_state_dict({"weight": state["head.feature_extractor.0.weight"]})
        network.predictor.load_state_dict(_convert_predictor(state, network))
    except (pickle.UnpicklingError, RuntimeError, KeyError, TypeError, ValueError, EOFError) as error:
        raise UserError(
            f"{path} is not a ToMP-50 checkpoint: name tomp50.pth.tar as it is published"
        ) from error
    return network.eval()


def build_parser() -> argparse.ArgumentParser:
    """Build the command's argument parser."""
    parser = argparse.ArgumentParser(prog="python -m models.tomp", description="Import a ToMP-50 checkpoint.")
    parser.add_argument("checkpoint", type=Path, help="tomp50.pth.tar")
    parser.add_argument("--output", type=Path, default=Path("runs/tomp50.safetensors"))
    return parser


def main() -> None:
    """Convert the checkpoint."""
    args = build_parser().parse_args()
    if args.output.resolve() == args.checkpoint.resolve():
        raise UserError(f"--output would overwrite {args.checkpoint}: name another file")
    save_network(ddfnet_from_tomp(args.checkpoint), args.output)
    logger.info(f"wrote {args.output}")


if __name__ == "__main__":
    run_command(main)
