"""Parsing and building one ONNX graph with TensorRT."""

from pathlib import Path
from typing import Any, List, NamedTuple, Optional, Sequence

from calibration.cache import list_cached_tensors
from calibration.calibrator import CalibrationBatchProvider
from engines.progress import show_elapsed_time
from runtime.backends.tensorrt_compat import TensorRT
from runtime.errors import UnsupportedGraphError, UserError
from runtime.utils.files import write_atomically
from runtime.utils.log import logger, redirect_native_logs

# A Nano shares 2 or 4 GB with everything else, and these networks' tactics need far less than this.
WORKSPACE_BYTES = 256 << 20


class BuilderOptions(NamedTuple):
    """The builder settings that a fallback varies.

    Attributes:
        libraries: The libraries among the tactic sources, as ``TensorRT.list_tactic_sources`` names them.
        timing_cache: Whether kernel timings are cached.
    """

    libraries: str = ""
    timing_cache: bool = True


DEFAULT_OPTIONS = BuilderOptions()


def build_engine(
    api: TensorRT,
    name: str,
    model: bytes,
    precision: str,
    timing_cache_path: Path,
    fp32_nodes: Sequence[str] = (),
    fp16_nodes: Sequence[str] = (),
    calibrator: Optional[CalibrationBatchProvider] = None,
    options: BuilderOptions = DEFAULT_OPTIONS,
) -> bytes:
    """Build a serialized engine.

    Args:
        api: The library.
        name: The graph's name, for messages.
        model: The ONNX file's contents.
        precision: The lowest precision that layers may run in.
        timing_cache_path: The file in which kernel timings are kept between builds.
        fp32_nodes: Nodes to constrain to FP32.
        fp16_nodes: Nodes to constrain to FP16.
        calibrator: The source of INT8 ranges, for a TensorRT that is not strongly typed.
        options: The tactic sources, and whether to use ``timing_cache_path``.
    """
    builder = api.trt.Builder(api.logger)
    network = api.create_network(builder)
    parser = api.trt.OnnxParser(network, api.logger)
    if not parser.parse(model):
        reason = " ".join(str(parser.get_error(0)).split()) if parser.num_errors else "no reason given"
        raise UnsupportedGraphError(f"TensorRT cannot parse the {name} graph ({reason})")
    config = api.create_config(builder, precision, WORKSPACE_BYTES)
    if fp16_nodes:
        api.set_layer_precision(
            network, config, [node for node in fp16_nodes if node not in fp32_nodes], api.trt.float16
        )
    if fp32_nodes:
        api.set_layer_precision(network, config, list(fp32_nodes), api.trt.float32)
    if calibrator:
        config.int8_calibrator = calibrator
    config.set_tactic_sources(dict(api.list_tactic_sources(config))[options.libraries])
    timing_cache = _attach_timing_cache(config, timing_cache_path) if options.timing_cache else None
    if not options.timing_cache:
        config.set_flag(api.trt.BuilderFlag.DISABLE_TIMING_CACHE)
    # TensorRT's logger writes its errors to stdout.
    log_lines: List[str] = []
    with show_elapsed_time(f"building the {name} engine in {precision}"), redirect_native_logs(
        True, "stdout", log_lines
    ):
        engine = builder.build_serialized_network(network, config)
    if calibrator:
        calibrator.finish_build()
    if engine is None:
        reason = " ".join(" ".join(log_lines[:2]).split()) or "no message"
        raise UserError(f"TensorRT could not build the {name} engine ({reason})")
    if timing_cache is not None:
        write_atomically(timing_cache_path, bytes(timing_cache.serialize()))
    if calibrator:
        _report_coverage(network, calibrator.cache or b"")
    return bytes(engine)


def _attach_timing_cache(config: Any, path: Path) -> Any:
    """Attach the timing cache at ``path``, or an empty one if it is invalid. It must outlive the build."""
    for data in (path.read_bytes() if path.is_file() else b"", b""):
        cache = config.create_timing_cache(data)
        if cache is not None and config.set_timing_cache(cache, False):
            return cache
    return None


def _report_coverage(network: Any, cache: bytes) -> None:
    layers = map(network.get_layer, range(network.num_layers))
    names = {layer.get_output(index).name for layer in layers for index in range(layer.num_outputs)}
    covered_count = len(names & list_cached_tensors(cache))
    if not covered_count:
        raise UnsupportedGraphError("the INT8 ranges match no tensor of the network: pass CALIB=DIR")
    logger.info(
        f"INT8 ranges cover {covered_count} of {len(names)} tensors; the others stay in floating point"
    )
