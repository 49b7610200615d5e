"""Writing a network's bundle."""

import hashlib
import json
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx

from calibration.ranges import list_quantized_tensors, measure_ranges
from calibration.reference import REFERENCE_FILE, Ranges, load_ranges, load_reference
from calibration.samples import record_pairs, select_pairs
from export.onnx_export import export_module
from export.parity import check_parity, record_reference, record_synthetic
from models.base import Network
from models.export_graphs import Graphs
from models.migration import FORMAT_1_IMPLIED_CONFIG, get_format_1_name
from models.torch_backend import TorchBackend
from runtime.backends.onnxruntime import OnnxRuntimeBackend
from runtime.bundle import FORMAT, RANGES_FILE, Bundle, load_bundle
from runtime.errors import UserError
from runtime.utils.log import logger

MANIFEST = "manifest.json"
_TRACED_FILES = (MANIFEST, "search.onnx", "template.onnx")
FILES = (*_TRACED_FILES, REFERENCE_FILE, RANGES_FILE)


def hash_weights(network: Network) -> str:
    """Hash the configuration and weights of ``network``, but not its tracking settings.

    The hash is taken in the terms of format 1, so that it identifies the same weights in every release.
    """
    config = {
        key: value for key, value in network.config.items() if (key, value) not in FORMAT_1_IMPLIED_CONFIG
    }
    digest = hashlib.sha256(json.dumps([network.name, config], sort_keys=True).encode())
    for name, value in sorted(
        (get_format_1_name(name), value) for name, value in network.state_dict().items()
    ):
        digest.update(name.encode() + value.cpu().numpy().tobytes())
    return digest.hexdigest()


def find_sensitive_nodes(network: Network, model: onnx.ModelProto) -> dict[str, list[str]]:
    """Return, for each precision, the nodes of ``model`` that ``network`` needs at a higher one."""
    nodes = [node.name for node in model.graph.node if node.op_type != "Constant"]
    return {
        precision: [node for node in nodes if any(part in node for part in parts)]
        for precision, parts in network.sensitive.items()
    }


def export_bundle(network: Network, directory: Path, calib: Path | None = None) -> bool:
    """Write a verified bundle atomically.

    Args:
        network: A network on the CPU.
        directory: A new directory, or a bundle to replace.
        calib: Sequences to take the default INT8 ranges from. Without it, the directory's ranges stay if
            its weights are the same; otherwise they come from the synthetic sequence.

    Returns:
        False if the directory was up to date and is untouched.
    """
    directory = directory.resolve()
    paths = directory.iterdir() if directory.exists() else ()
    unknown_files = sorted(path.name for path in paths if path.name not in FILES)
    if unknown_files:
        raise UserError(
            f"{directory} contains {unknown_files[0]}, which is not a bundle file: name a new directory"
        )
    if not all(value.isfinite().all() for value in network.state_dict().values()):
        raise UserError("the weights contain NaN or infinity: train again with a lower learning rate")
    pairs = select_pairs(calib) if calib else []
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=directory.parent) as temporary_directory:
        bundle = _write_graphs(network, Path(temporary_directory, "new"))
        ranges = None if pairs else _load_previous_ranges(bundle, directory)
        if ranges is not None and _is_current(bundle, directory):
            return False
        if ranges is not None:
            graph = bundle.graphs["search"]
            if set(ranges) != set(list_quantized_tensors(onnx.load(graph.path), graph.sensitive["int8"])):
                logger.warning(
                    f"{directory} keeps the older graphs that its INT8 ranges fit: CALIB=DIR replaces both"
                )
                return False
        torch_backend = TorchBackend(network)
        reference = record_reference(torch_backend, network.tracking)
        np.savez_compressed(bundle.directory / REFERENCE_FILE, allow_pickle=False, **reference)
        with OnnxRuntimeBackend(bundle) as exported:
            check_parity(bundle, exported, torch_backend, reference)
            if ranges is None:
                logger.info(
                    f"measuring INT8 ranges on {calib or 'the synthetic sequence (CALIB=DIR uses yours)'}"
                )
                samples = (
                    record_pairs(exported, bundle, pairs) if pairs else record_synthetic(exported, bundle)
                )
                ranges = measure_ranges(bundle, samples)
        (bundle.directory / RANGES_FILE).write_text(json.dumps(ranges) + "\n")
        _replace_directory(bundle.directory, directory, Path(temporary_directory, "old"))
    return True


def _write_graphs(network: Network, directory: Path) -> Bundle:
    directory.mkdir()
    graphs = Graphs(network.fuse_layers())
    entries = {}
    for name, module in graphs.modules.items():
        shapes = {tensor: graphs.tensors[tensor].shape for tensor in graphs.inputs[name]}
        model = export_module(module, shapes, graphs.outputs[name])
        data = model.SerializeToString()
        (directory / f"{name}.onnx").write_bytes(data)
        entries[name] = {
            "sha256": hashlib.sha256(data).hexdigest(),
            "inputs": graphs.inputs[name],
            "outputs": graphs.outputs[name],
            "sensitive": find_sensitive_nodes(network, model),
        }
    manifest = {
        "format": FORMAT,
        "model": network.name,
        "weights_sha256": hash_weights(network),
        "tracking": network.tracking,
        "diagnostic_labels": network.diagnostic_labels,
        "tensors": {name: tensor._asdict() for name, tensor in graphs.tensors.items()},
        "graphs": entries,
    }
    (directory / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    return load_bundle(str(directory))


def _load_previous_ranges(bundle: Bundle, directory: Path) -> Ranges | None:
    """Return the ranges in ``directory``, if they were measured with the weights of ``bundle``."""
    with suppress(UserError):
        if load_bundle(str(directory)).weights_sha256 == bundle.weights_sha256:
            return load_ranges(directory)
    return None


def _is_current(bundle: Bundle, directory: Path) -> bool:
    with suppress(UserError, FileNotFoundError):
        load_reference(directory)
        return all(
            (bundle.directory / name).read_bytes() == (directory / name).read_bytes()
            for name in _TRACED_FILES
        )
    return False


def _replace_directory(new: Path, directory: Path, backup: Path) -> None:
    try:
        if directory.exists():
            directory.rename(backup)
        new.rename(directory)
    finally:
        if backup.exists() and not directory.exists():
            backup.rename(directory)
