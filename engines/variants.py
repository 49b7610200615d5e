"""The build variants to try for a precision, in order of preference."""

import sys
from contextlib import closing
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import Callable, Dict, Iterator, List, NamedTuple

from calibration.cache import hash_samples, serialize_cache
from calibration.calibrator import create_entropy_calibrator
from calibration.reference import Ranges, load_ranges
from calibration.samples import Sample
from engines.builder import DEFAULT_OPTIONS, BuilderOptions, build_engine
from runtime.backends.cuda import CudaResources, open_gpu
from runtime.backends.engine_cache import EngineCache
from runtime.backends.tensorrt_compat import open_tensorrt
from runtime.errors import UserError
from runtime.utils.files import write_atomically

Engines = Dict[str, bytes]
GraphBuilder = Callable[[BuilderOptions], bytes]


class BuildVariant(NamedTuple):
    """One attempt: its ``description`` for messages, its builder ``options``, and the call that builds it."""

    description: str
    options: BuilderOptions
    build_engines: Callable[[], Engines]


def generate_variants(
    cache: EngineCache, backend: str, precision: str, samples: List[Sample]
) -> Iterator[BuildVariant]:
    """Yield the attempts for ``precision`` in order.

    First come the default builder options, for INT8 also with more layers in floating point. TensorRT then
    gets each further set of tactic sources, and last a build without the timing cache.

    INT8 applies to the search graph. The template graph runs rarely and its errors persist, so it stays in
    floating point.

    Args:
        cache: The bundle's cache, which also keeps timings and calibrations.
        backend: ``tensorrt`` or ``onnxruntime``.
        precision: A precision that the hardware has; on ONNX Runtime only ``int8``.
        samples: Recorded inputs to calibrate on; if empty, the bundle's ranges are used.
    """
    search_builders = _list_search_builders(cache, backend, precision, samples)

    @lru_cache(maxsize=1)
    def build_template(options: BuilderOptions) -> bytes:
        if backend == "onnxruntime":
            return cache.bundle.graphs["template"].path.read_bytes()
        return _build_float_engine(cache, "template", "fp16" if precision == "int8" else precision, options)

    def make_variant(index: int, options: BuilderOptions) -> BuildVariant:
        changes = ["more layers in floating point"] if index else []
        changes += [f"tactics from {options.libraries}"] if options.libraries else []
        changes += [] if options.timing_cache else ["no timing cache"]
        return BuildVariant(
            f"{precision} with {', '.join(changes) or 'default options'}",
            options,
            lambda: {"template": build_template(options), "search": search_builders[index](options)},
        )

    for index in range(len(search_builders)):
        yield make_variant(index, DEFAULT_OPTIONS)
    if backend == "tensorrt":
        for options in _list_fallback_options():
            yield make_variant(len(search_builders) - 1, options)


def check_onnx_tools(precision: str) -> None:
    """Raise unless this Python can rewrite graphs."""
    if sys.version_info < (3, 10) or not all(map(find_spec, ("onnx", "onnxruntime", "sympy"))):
        raise UserError(
            f"{precision} here needs Python 3.10 or later with `pip install onnx onnxruntime sympy`: "
            "install them, or use PRECISION=fp32"
        )


def _list_fallback_options() -> List[BuilderOptions]:
    """Each entry keeps the changes of the previous one."""
    api = open_tensorrt()
    with open_gpu():
        builder = api.trt.Builder(api.logger)
        libraries = [name for name, _ in api.list_tactic_sources(builder.create_builder_config())]
    return [*map(BuilderOptions, libraries[1:]), BuilderOptions(libraries[-1], timing_cache=False)]


def _list_search_builders(
    cache: EngineCache, backend: str, precision: str, samples: List[Sample]
) -> List[GraphBuilder]:
    """The variants of the search graph, fastest first. Missing tools or ranges raise here, before a build."""
    precision_in_graph = backend == "onnxruntime" or open_tensorrt().is_strongly_typed
    if precision_in_graph and precision != "fp32":
        check_onnx_tools(precision)
    if precision != "int8":
        return [partial(_build_float_engine, cache, "search", precision)]
    bundle = cache.bundle
    ranges = {} if samples else load_ranges(bundle.directory)
    if precision_in_graph:
        from calibration.ranges import measure_ranges

        ranges = measure_ranges(bundle, samples) if samples else ranges
        return [
            partial(_build_qdq_int8, cache, backend, ranges, skip_early_layers)
            for skip_early_layers in (False, True)
        ]
    # The bundle's ranges leave the sensitive layers out, but TensorRT's own calibration covers them all.
    sensitive = bundle.graphs["search"].sensitive["int8"]
    pinned_nodes = [sensitive] if samples else [[], sensitive]
    return [
        partial(_build_calibrated_int8, cache, samples, ranges, fp16_nodes) for fp16_nodes in pinned_nodes
    ]


def _build_float_engine(cache: EngineCache, name: str, precision: str, options: BuilderOptions) -> bytes:
    api, graph = open_tensorrt(), cache.bundle.graphs[name]
    model, fp32_nodes = graph.path.read_bytes(), []
    if precision == "fp16" and api.is_strongly_typed:
        from engines.onnx_precision import convert_to_fp16

        model = convert_to_fp16(graph)
    elif precision == "fp16":
        fp32_nodes = graph.sensitive["fp16"]
    with open_gpu():
        return build_engine(api, name, model, precision, cache.timing_cache_path, fp32_nodes, options=options)


def _build_qdq_int8(
    cache: EngineCache, backend: str, ranges: Ranges, skip_early_layers: bool, options: BuilderOptions
) -> bytes:
    from engines.onnx_precision import quantize_to_qdq

    model = quantize_to_qdq(cache.bundle.graphs["search"], ranges, backend, skip_early_layers)
    if backend == "onnxruntime":
        return model
    with open_gpu():
        return build_engine(
            open_tensorrt(), "search", model, "int8", cache.timing_cache_path, options=options
        )


def _build_calibrated_int8(
    cache: EngineCache, samples: List[Sample], ranges: Ranges, fp16_nodes: List[str], options: BuilderOptions
) -> bytes:
    api, gpu, bundle = open_tensorrt(), open_gpu(), cache.bundle
    graph = bundle.graphs["search"]
    # The directory is already specific to the weights, the TensorRT version and the GPU.
    path = cache.directory / f"calibration-{hash_samples(samples)}.cache"
    if samples:
        calibration_cache = path.read_bytes() if path.is_file() else None
    else:
        calibration_cache = serialize_cache(ranges, api.get_calibration_header())
    with gpu, closing(CudaResources(gpu)) as resources:
        calibrator = create_entropy_calibrator(api.trt, resources, bundle.tensors, samples, calibration_cache)
        model, fp32_nodes = graph.path.read_bytes(), graph.sensitive["fp16"]
        engine = build_engine(
            api, "search", model, "int8", cache.timing_cache_path, fp32_nodes, fp16_nodes, calibrator, options
        )
    if samples and calibrator.cache:
        write_atomically(path, calibrator.cache)
    return engine
