"""The doctor's checks. This module imports no third-party library, since any may be broken."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Callable, Iterator, NamedTuple, Tuple

from runtime.utils import system

OK, ADVICE, FAULT = "ok", "advice", "FAULT"
_JETPACK_PYTHON = {32: (3, 6), 35: (3, 8), 36: (3, 10), 39: (3, 12)}
_LIBRARIES = {
    "libcuda": ("usr/lib/aarch64-linux-gnu/libcuda.so*", "usr/lib/aarch64-linux-gnu/*/libcuda.so*"),
    "libcudart": ("usr/local/cuda*/targets/*/lib/libcudart.so*", "usr/local/cuda*/lib64/libcudart.so*"),
    "libnvinfer": ("usr/lib/aarch64-linux-gnu/libnvinfer.so*",),
}
# The statement to run after importing each module; it prints the module's line of the report.
_PROBES = {
    "numpy": "print(numpy.__version__)",
    "cv2": "import re; found = re.search(r'GStreamer:\\s+YES', cv2.getBuildInformation()); "
    "print(cv2.__version__, 'with' if found else 'without', 'GStreamer')",
    "tqdm": "print(tqdm.__version__)",
    "onnxruntime": "print(onnxruntime.__version__)",
    "tensorrt": "print(tensorrt.__version__)",
    "pycuda": "import pycuda.driver as d; d.init(); print(pycuda.VERSION_TEXT, 'on', d.Device(0).name())",
}
_MIN_BUILD_MEMORY_MB = 1500

Probe = Callable[[str], Tuple[bool, str]]


class Finding(NamedTuple):
    """One line of the report. Unless its ``level`` is ``OK``, it has a ``fix``."""

    subject: str
    value: str
    level: str = OK
    fix: str = ""


def probe_module(name: str) -> Tuple[bool, str]:
    """Return whether module ``name`` works, and its version or error. A subprocess isolates crashes."""
    process = subprocess.run(
        [sys.executable, "-c", f"import {name}; {_PROBES[name]}"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)),
    )
    if process.returncode < 0:
        return False, f"its import is killed by {signal.Signals(-process.returncode).name}"
    output = process.stderr if process.returncode else process.stdout
    lines = output.decode("ascii", "ignore").strip().splitlines()
    return process.returncode == 0, lines[-1] if lines else "no output"


def run_diagnostics(
    root: Path = system.ROOT, probe: Probe = probe_module, python: Tuple[int, ...] = sys.version_info[:3]
) -> Iterator[Finding]:
    """Yield the findings for the system whose files are below ``root``."""
    is_jetson = system.is_jetson(root)
    is_container = (root / ".dockerenv").exists()
    yield Finding(
        "board" if is_jetson else "computer", system.get_board_name(root) + ", in a container" * is_container
    )
    if is_jetson:
        yield Finding("JetPack", system.get_jetpack_version(root) or "unknown")
    yield _check_python(root, python)
    yield from _check_modules(root, probe, is_jetson)
    if is_jetson:
        yield from _check_libraries(root, is_container)
        yield _check_power_mode(root)
    yield _check_memory(root, is_jetson)
    yield from _check_cameras(root, is_container)


def _check_python(root: Path, python: Tuple[int, ...]) -> Finding:
    version = ".".join(map(str, python))
    release = system.get_l4t_release(root)
    expected = _JETPACK_PYTHON.get(release[0]) if release else None
    if expected and expected != python[:2]:
        name = "{}.{}".format(*expected)
        fix = f"TensorRT here is for Python {name} alone: `rm -rf .venv; make demo PYTHON=python{name}`"
        return Finding("Python", version, FAULT, fix)
    return Finding("Python", version)


def _check_modules(root: Path, probe: Probe, is_jetson: bool) -> Iterator[Finding]:
    setup_fix = "run `make demo`, which installs it"
    opencv_fix = "run `pip uninstall opencv-python opencv-python-headless; sudo apt install libopencv-python`"
    is_usable, value = probe("numpy")
    fix = "run `.venv/bin/pip install numpy==1.19.4`, or export OPENBLAS_CORETYPE=ARMV8"
    if is_usable and tuple(map(int, value.split(".")[:2])) < (1, 19):
        is_usable, value = False, f"{value}, which is too old"
    yield (
        Finding("numpy", value)
        if is_usable
        else Finding("numpy", value, FAULT, fix if "SIGILL" in value else setup_fix)
    )

    is_usable, value = probe("cv2")
    if not is_usable:
        yield Finding("OpenCV", value, FAULT, opencv_fix if is_jetson else setup_fix)
    elif is_jetson and "without" in value:
        yield Finding("OpenCV", value, ADVICE, f"CSI cameras need JetPack's own OpenCV: {opencv_fix}")
    else:
        yield Finding("OpenCV", value)

    gpu_fix = "to use the NVIDIA GPU, run `.venv/bin/pip install -e '.[tensorrt]'`"
    desktop_level = ADVICE if (root / "dev/nvidia0").exists() else OK
    gpu_level = FAULT if is_jetson else desktop_level
    for subject, module, level, fix in (
        ("tqdm", "tqdm", FAULT, setup_fix),
        ("ONNX Runtime", "onnxruntime", ADVICE if is_jetson else FAULT, setup_fix),
        (
            "TensorRT",
            "tensorrt",
            gpu_level,
            "run `sudo apt install nvidia-jetpack`" if is_jetson else gpu_fix,
        ),
        ("pycuda", "pycuda", gpu_level, setup_fix if is_jetson else gpu_fix),
    ):
        is_usable, value = probe(module)
        if "No module named" in value and module in value:
            value = "not installed"
        elif system.DLA_COMPILER in value:
            fix = system.DLA_COMPILER_FIX
        elif module == "pycuda" and not is_usable:
            group = "render" if "operation not supported" in value else "video"  # CUDA error 801.
            fix = f"join the {group} group (`sudo usermod -aG {group} $USER`)"
            fix += "; in a container, use docker/run.sh"
        yield Finding(subject, value) if is_usable or level == OK else Finding(subject, value, level, fix)


def _check_libraries(root: Path, is_container: bool) -> Iterator[Finding]:
    """Check NVIDIA's libraries, which are empty files in a container started without NVIDIA's runtime."""
    mount_fix = "start the container with docker/run.sh, which asks for NVIDIA's runtime and all its mounts"
    for name, patterns in _LIBRARIES.items():
        files = [path for pattern in patterns for path in sorted(root.glob(pattern)) if path.exists()]
        nonempty_files = [path for path in files if path.stat().st_size]
        if nonempty_files:
            yield Finding(name, nonempty_files[-1].resolve().name)
        elif files:
            fix = (
                mount_fix
                if is_container
                else "run `sudo apt install --reinstall` on the package that `dpkg -S` names"
            )
            yield Finding(name, f"/{files[-1].relative_to(root)} is empty", FAULT, fix)
        else:
            yield Finding(
                name, "absent", FAULT, mount_fix if is_container else "run `sudo apt install nvidia-jetpack`"
            )


def _check_power_mode(root: Path) -> Finding:
    mode = system.get_power_mode(root)
    if mode == "5W":
        fix = "for full speed, use the barrel supply and run `sudo nvpmodel -m 0; sudo jetson_clocks`"
        return Finding("power mode", mode, ADVICE, fix)
    return Finding("power mode", mode or "unknown")


def _check_memory(root: Path, is_jetson: bool) -> Finding:
    sizes = system.read_memory_sizes(root / "proc/meminfo")
    free_mb = sizes.get("MemAvailable", 0)
    swaps = [line.split() for line in system.read_system_file(root / "proc/swaps").splitlines()[1:]]
    disk_swap_mb = sum(int(swap[2]) for swap in swaps if "zram" not in swap[0]) / 1024
    value = (
        f"{free_mb:.0f} of {sizes.get('MemTotal', 0):.0f} MB free; swap {sizes.get('SwapTotal', 0):.0f} MB"
    )
    value += f", {disk_swap_mb:.0f} MB of it on disk"
    if is_jetson and free_mb < _MIN_BUILD_MEMORY_MB:
        fix = "before `make engine`, stop the desktop with `sudo init 3`"
        return Finding(
            "memory", value, ADVICE, fix + ("" if disk_swap_mb else " and add a swap file (docs/jetson.md)")
        )
    return Finding("memory", value)


def _check_cameras(root: Path, is_container: bool) -> Iterator[Finding]:
    devices = sorted(root.glob("dev/video*"))
    names = [
        system.read_system_file(root / "sys/class/video4linux" / device.name / "name") for device in devices
    ]
    if not devices:
        yield Finding("cameras", "none")
    for device, name in zip(devices, names):
        value = f"/dev/{device.name} {name}".strip()
        if os.access(device, os.R_OK | os.W_OK):
            yield Finding("camera", value)
        else:
            fix = "to use it, run `sudo usermod -aG video $USER` and log in again"
            yield Finding("camera", f"{value}, no permission", ADVICE, fix)
    if any(name.startswith("vi-output") for name in names) and not (root / "tmp/argus_socket").exists():
        fix = (
            "start the container with docker/run.sh"
            if is_container
            else "run `sudo systemctl restart nvargus-daemon`"
        )
        yield Finding("CSI camera", "/tmp/argus_socket is absent", FAULT, fix)
