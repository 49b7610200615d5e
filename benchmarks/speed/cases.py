"""The benchmark cases: which can run here, and their metrics over alternating rounds."""

import os
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional

import numpy as np
from tqdm import tqdm

from benchmarks.accuracy.annotations import load_pair_annotations
from benchmarks.accuracy.metrics import score_sequences
from benchmarks.speed.baselines import BASELINES, find_model_files
from benchmarks.speed.isolation import run_in_subprocess
from benchmarks.speed.measure import measure_round
from benchmarks.speed.prepare import MODELS, NO_TORCH, prepare_engine, prepare_model
from benchmarks.speed.telemetry import Telemetry
from runtime.backends.engine_cache import PRECISIONS
from runtime.backends.tensorrt_compat import find_tensorrt_module
from runtime.errors import UserError
from runtime.sources import FileSequence

Case = Dict[str, Any]
BACKEND_NAMES = {"pytorch": "PyTorch eager", "onnxruntime": "ONNX Runtime", "tensorrt": "TensorRT"}
_VARIANTS = [
    ("pytorch", "fp32", False),
    ("onnxruntime", "fp32", False),
    ("onnxruntime", "int8", False),
    *(("tensorrt", precision, use_graph) for precision in PRECISIONS for use_graph in (False, True)),
]


def generate_baseline_cases(model_paths: Dict[str, Optional[Path]]) -> Iterator[Case]:
    """Yield a case for each of OpenCV's trackers. ``model_paths`` maps each flag to its value."""
    for name, (flag, _) in BASELINES.items():
        case: Case = {"tracker": name, "runs_on": "OpenCV fp32", "backend": "opencv", "precision": "fp32"}
        path = model_paths[flag]
        if path is None:
            yield dict(case, skipped=f"name its model with --{flag} or {flag.upper()}= (docs/evaluation.md)")
            continue
        files = find_model_files(name, path)
        size = sum(map(os.path.getsize, files))
        yield dict(case, size_mb=size / 2**20, spec={"backend": "opencv", "baseline": name, "files": files})


def generate_model_cases(model: str, backends: List[str], precision: Optional[str]) -> Iterator[Case]:
    """Yield the cases of ``model``, each with a ``spec`` whose engine is built, or a ``skipped`` reason."""
    try:
        prepared, skip_reason = run_in_subprocess(prepare_model, model=model), None
    except UserError as error:
        if model not in MODELS:
            raise
        prepared, skip_reason = {"name": model}, str(error)
    engines: Dict[Any, Case] = {}
    for backend, dtype, use_graph in _VARIANTS:
        if backend not in backends or (backend != "pytorch" and precision not in (None, dtype)):
            continue
        runs_on = f"{BACKEND_NAMES[backend]} {dtype}" + " + graph" * use_graph
        case = {"tracker": prepared["name"], "runs_on": runs_on, "backend": backend, "precision": dtype}
        if (backend, dtype) not in engines:
            engines[backend, dtype] = (
                {"skipped": skip_reason} if skip_reason else _prepare_variant(prepared, backend, dtype)
            )
        spec = dict(prepared, backend=backend, precision=dtype, cuda_graph=use_graph)
        yield dict(case, spec=spec, **engines[backend, dtype])


def _prepare_variant(prepared: Dict[str, Any], backend: str, precision: str) -> Case:
    if backend == "pytorch":
        if not find_spec("torch"):
            return {"skipped": NO_TORCH}
        if not prepared["weights"]:
            return {"skipped": "a bundle contains no PyTorch weights: name the .safetensors file instead"}
        return {"size_mb": os.path.getsize(prepared["weights"]) / 2**20}
    if backend == "tensorrt" and not (find_tensorrt_module() and find_spec("pycuda")):
        return {"skipped": "it needs an NVIDIA GPU, TensorRT and pycuda: see `python -m runtime.doctor`"}
    try:
        size = run_in_subprocess(
            prepare_engine, bundle=prepared["bundle"], backend=backend, precision=precision
        )
    except UserError as error:
        return {"skipped": str(error)}
    return {"size_mb": size / 2**20}


def measure_cases(
    cases: List[Case], pair: FileSequence, frames: int, rounds: int, seconds: float
) -> List[Case]:
    """Run every case once per round, reversing the order each round so that drift favors none."""
    ground_truth = load_pair_annotations(pair, "folder")
    cases = [dict(case) for case in cases]
    results: List[List[Any]] = [[] for _ in cases]
    order = [index for index, case in enumerate(cases) if "skipped" not in case]
    schedule = [index for number in range(rounds) for index in (order[::-1] if number % 2 else order)]
    with Telemetry() as telemetry, tqdm(schedule, unit="run", disable=None, leave=False) as progress:
        for index in progress:
            case = cases[index]
            if "skipped" in case:
                continue
            progress.set_description(f"{case['tracker']}, {case['runs_on']}")
            is_scored = not results[index] and not case["spec"].get("random")
            options = {
                "spec": case["spec"],
                "video": str(pair.directory),
                "frames": frames,
                "seconds": seconds,
            }
            try:
                result = run_in_subprocess(
                    measure_round, is_scored=is_scored, start_time=time.monotonic(), **options
                )
            except UserError as error:
                case["skipped"] = str(error)
                continue
            if is_scored:
                boxes = np.array(result["boxes"])[:: ground_truth.step]
                case["success"] = score_sequences([boxes], [[t[: len(boxes)] for t in ground_truth.truths]])[
                    "sr"
                ]
            results[index].append(dict(result, board=telemetry.summarize_interval(*result["window"])))
    for case, measured in zip(cases, results):
        case.pop("spec", None)
        if "skipped" not in case:
            case.update(summarize_rounds(measured))
    return add_speedups(cases)


def summarize_rounds(rounds: List[Dict[str, Any]]) -> Case:
    """Return the median rates and startup time, the percentiles of all frames, and the peak memory."""
    rates = [len(result["update_s"]) / sum(result["update_s"]) for result in rounds]
    pooled = {
        key: np.concatenate([result[key] for result in rounds])
        for key in ("update_s", "found_s", "host_s", "lost_s")
    }
    case = {
        "device": rounds[0]["device"],
        "frames_timed": len(pooled["update_s"]),
        "fps": float(np.median(rates)),
        "fps_range": [min(rates), max(rates)],
        "fps_rounds": rates,
        "p50_ms": 1e3 * float(np.percentile(pooled["update_s"], 50)),
        "p99_ms": 1e3 * float(np.percentile(pooled["update_s"], 99)),
        "peak_memory_mb": max(result["peak_memory_mb"] for result in rounds),
        **{
            key: float(np.median([result[key] for result in rounds]))
            for key in ("fps_end_to_end", "first_box_s")
        },
    }
    if len(pooled["host_s"]):
        case["host_ms"] = 1e3 * float(np.median(pooled["host_s"]))
    if len(pooled["lost_s"]) and len(pooled["found_s"]):
        case["lost_cost"] = float(pooled["lost_s"].mean() / pooled["found_s"].mean())
    for key in sorted({key for result in rounds for key in result["board"]}):
        values = [result["board"][key] for result in rounds if key in result["board"]]
        case[key] = max(values) if key in ("celsius", "throttled") else float(np.median(values))
    if "watts" in case:
        case["millijoules_per_frame"] = 1e3 * case["watts"] / case["fps"]
    return case


def add_speedups(cases: List[Case]) -> List[Case]:
    """Add each case's FPS as a multiple of each baseline's, and of the same model's in PyTorch."""
    measured = [case for case in cases if "fps" in case]
    for case in measured:
        if case["backend"] == "opencv":
            continue
        case["speedup"] = {
            other["tracker"] if other["backend"] == "opencv" else "PyTorch": case["fps"] / other["fps"]
            for other in measured
            if other["backend"] == "opencv"
            or (other["backend"], other["tracker"]) == ("pytorch", case["tracker"])
        }
    return cases
