"""A Jetson's power, temperature, clocks and throttling while a benchmark runs."""

import re
import subprocess
import threading
import time
from functools import reduce
from operator import mul
from pathlib import Path
from typing import Any, Dict, List, Tuple

from runtime.utils.system import ROOT, is_jetson, read_system_file

Sample = Dict[str, float]
INTERVAL_MS = 250
# Sets of rails whose sum is the total power, in order of preference.
_TOTAL_RAILS = (
    ("POM_5V_IN",),  # Nano
    ("VDD_IN",),  # Xavier NX, Orin Nano, Orin NX
    ("VIN",),  # Thor
    ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"),  # Thor on a carrier board without a VIN sensor
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin; VIN_SYS_5V0 includes VDDQ_VDD2_1V8AO
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),  # AGX Xavier
)
_NO_READING = -256
_THROTTLERS = re.compile(r"balanced|cpufreq|devfreq|throttle")


def parse_tegrastats(line: str) -> Sample:
    """Parse a ``tegrastats`` ``line``. Fields differ between JetPack releases, so each is matched by name."""
    sample = _sum_rails({name: int(value) for name, value in re.findall(r"(\w+) (\d+)(?:mW)?/", line)})
    for key, pattern in (
        ("ram_mb", r"\bRAM (\d+)/"),
        ("gpu_percent", r"GR3D_FREQ (\d+)%"),
        ("gpu_mhz", r"GR3D_FREQ \d+%@\[?(\d+)"),
    ):
        match = re.search(pattern, line)
        if match:
            sample[key] = float(match.group(1))
    cores = re.search(r"\bCPU \[(.*?)\]", line)
    clocks = re.findall(r"@(\d+)", cores.group(1)) if cores else []
    if clocks:
        sample["cpu_mhz"] = max(map(float, clocks))
    # The Nano's PMIC always reads 100.
    temperatures = [float(value) for name, value in re.findall(r"(\w+)@(-?[\d.]+)C", line) if name != "PMIC"]
    if max(temperatures, default=_NO_READING) > _NO_READING:
        sample["celsius"] = max(temperatures)
    return sample


def read_sensors(root: Path = ROOT) -> Sample:
    """Read the sensors in sysfs, which also works in a container without ``tegrastats``."""
    sample = _sum_rails(_read_rails(root / "sys/bus/i2c/drivers"))
    thermal = root / "sys/class/thermal"
    zones = [zone for zone in thermal.glob("thermal_zone*") if "PMIC" not in read_system_file(zone / "type")]
    for key, paths, unit in (
        ("celsius", [zone / "temp" for zone in zones], 1e3),
        ("cpu_mhz", root.glob("sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_cur_freq"), 1e3),
        ("gpu_mhz", root.glob("sys/class/devfreq/*.g[pav][u1]*/cur_freq"), 1e6),
    ):
        values = [int(text) for text in map(read_system_file, paths) if text.isdigit()]
        if values:
            sample[key] = max(values) / unit
    devices = thermal.glob("cooling_device*")
    throttlers = [path for path in devices if _THROTTLERS.search(read_system_file(path / "type"))]
    if throttlers:
        sample["throttled"] = float(
            any(read_system_file(path / "cur_state") not in ("", "0") for path in throttlers)
        )
    return sample


def _read_rails(drivers: Path) -> Dict[str, float]:
    """Return the milliwatts of each readable rail by name; channel numbers differ between boards."""
    rails = {}

    def add_rail(name: str, scale: float, *factor_paths: Path) -> None:
        factors = [read_system_file(path) for path in factor_paths]
        if all(factor.isdigit() for factor in factors):
            rails[name] = reduce(mul, map(int, factors)) / scale

    for label in drivers.glob("ina3221x/*/iio:device*/rail_name_[0-9]"):
        add_rail(read_system_file(label), 1, label.with_name(f"in_power{label.name[-1]}_input"))
    for label in drivers.glob("ina3221/*/hwmon/hwmon*/in[1-3]_label"):
        inputs = (label.with_name(f"{kind}{label.name[2]}_input") for kind in ("in", "curr"))
        add_rail(read_system_file(label), 1e3, *inputs)
    for microwatts in drivers.glob("ina238/*/hwmon/hwmon*/power1_input"):
        add_rail("VIN", 1e3, microwatts)
    return rails


def _sum_rails(milliwatts: Dict[str, float]) -> Sample:
    """Return a sample with the total ``watts``; empty unless one set of ``_TOTAL_RAILS`` is complete."""
    for names in _TOTAL_RAILS:
        if all(name in milliwatts for name in names):
            return {"watts": sum(milliwatts[name] for name in names) / 1e3}
    return {}


class Telemetry:
    """Samples in the background while its ``with`` block runs. Off a Jetson it records nothing."""

    def __init__(self, root: Path = ROOT) -> None:
        self.samples: List[Tuple[float, Sample]] = []
        self._root = root
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._record_samples, daemon=True)
        self._process: Any = None

    def __enter__(self) -> "Telemetry":
        if is_jetson(self._root):
            program = self._root / "usr/bin/tegrastats"
            if program.exists():
                command = [str(program), "--interval", str(INTERVAL_MS)]
                self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            self._thread.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._stop.set()
        if self._process:
            self._process.kill()
            self._process.wait()
        if self._thread.is_alive():
            self._thread.join()

    def summarize_interval(self, start: float, end: float) -> Sample:
        """Return the means between two ``time.monotonic()`` values; maxima for temperature and throttling."""
        values: Dict[str, List[float]] = {}
        for timestamp, sample in list(self.samples):
            for key, value in sample.items() if start <= timestamp <= end else ():
                values.setdefault(key, []).append(value)
        return {
            key: max(series) if key in ("celsius", "throttled") else sum(series) / len(series)
            for key, series in values.items()
        }

    def _record_samples(self) -> None:
        while not self._stop.is_set():
            line = self._process.stdout.readline().decode("ascii", "ignore") if self._process else ""
            if not line:
                self._stop.wait(INTERVAL_MS / 1000)
            self.samples.append((time.monotonic(), {**read_sensors(self._root), **parse_tegrastats(line)}))
