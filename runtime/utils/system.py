"""Information about the host, from its system files."""

import platform
import re
from pathlib import Path
from typing import Dict, Optional, Tuple

ROOT = Path("/")
_JETPACKS = {32: "4", 34: "5", 35: "5", 36: "6", 38: "7", 39: "7"}
# TensorRT links this library, and some JetPack 6 installations lack its package.
DLA_COMPILER = "libnvdla_compiler.so"
DLA_COMPILER_FIX = "run `sudo apt update && sudo apt install nvidia-l4t-dla-compiler` on the host"


def is_jetson(root: Path = ROOT) -> bool:
    """Return whether this is a Jetson board, or a container on one."""
    compatible = root / "proc/device-tree/compatible"
    return (root / "etc/nv_tegra_release").exists() or (
        compatible.exists() and b"nvidia,tegra" in compatible.read_bytes()
    )


def get_cpu_name(root: Path = ROOT) -> str:
    """Return the processor's model name, or its architecture if the system has none."""
    info = root / "proc/cpuinfo"
    match = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return match.group(1) if match else platform.machine()


def read_system_file(path: Path) -> str:
    """Return the text of a small system file; empty if ``path`` is absent or unreadable."""
    try:
        # The read gives None on EAGAIN, which a powered-down thermal zone returns on an Orin.
        return (path.read_bytes() or b"").decode("ascii", "ignore").strip("\0 \n")
    except OSError:
        return ""


def get_board_name(root: Path = ROOT) -> str:
    """Return the device tree's model, or the processor's name if there is none."""
    return read_system_file(root / "sys/firmware/devicetree/base/model") or get_cpu_name(root)


def get_l4t_release(root: Path = ROOT) -> Optional[Tuple[int, str]]:
    """Return the Jetson's Linux release, as in ``(32, "7.1")``."""
    match = re.search(
        r"R(\d+) \(release\), REVISION: ([\d.]+)", read_system_file(root / "etc/nv_tegra_release")
    )
    return (int(match.group(1)), match.group(2)) if match else None


def get_jetpack_version(root: Path = ROOT) -> Optional[str]:
    """Return JetPack's major version with the Linux release, as in ``4 (L4T 32.7.1)``."""
    release = get_l4t_release(root)
    return f"{_JETPACKS.get(release[0], 'unknown')} (L4T {release[0]}.{release[1]})" if release else None


def get_power_mode(root: Path = ROOT) -> Optional[str]:
    """Return the name of a Jetson's power mode; mode numbers differ between boards."""
    import subprocess

    try:
        process = subprocess.run(
            [str(root / "usr/sbin/nvpmodel"), "-q"],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=10,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(rb"NV Power Mode: *(.+)", process.stdout)
    return match.group(1).decode().strip() if match else None


def read_memory_sizes(path: Path) -> Dict[str, float]:
    """Return the sizes in ``/proc/meminfo`` or a process's ``status`` file, in MB."""
    return {name: int(size) / 1024 for name, size in re.findall(r"(\w+):\s+(\d+) kB", read_system_file(path))}
