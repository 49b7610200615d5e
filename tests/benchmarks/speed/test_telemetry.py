import time
from pathlib import Path

import pytest

from benchmarks.speed.telemetry import Telemetry, parse_tegrastats, read_sensors
from tests.fakes.filesystem import create_nano_root, write_files

NANO = (
    "RAM 1510/3956MB (lfb 80x4MB) SWAP 0/1978MB (cached 0MB) IRAM 0/252kB(lfb 252kB) "
    "CPU [31%@1479,8%@1479,2%@1479,5%@1479] EMC_FREQ 9%@1600 GR3D_FREQ 64%@921 APE 25 PLL@41C CPU@44.5C "
    "PMIC@100C GPU@43C AO@50C thermal@43.75C POM_5V_IN 5120/4310 POM_5V_GPU 1650/900 POM_5V_CPU 1100/980"
)
LINES = {
    "4": (NANO, [1510, 64, 921, 5.12, 1479, 50]),
    "4, not root": (
        "RAM 700/1972MB (lfb 9x4MB) CPU [3%@918,1%@918,off,off] EMC_FREQ 0% GR3D_FREQ 0% CPU@30C PMIC@100C",
        [700, 0, None, None, 918, 30],
    ),
    "5": (
        "03-04-2024 10:11:12 RAM 2300/6854MB (lfb 500x4MB) SWAP 0/3427MB (cached 0MB) "
        "CPU [12%@1420,4%@1190,off,off] EMC_FREQ 3%@1600 GR3D_FREQ 40%@1109 GR3D2_FREQ 0%@0 CV0@-256C "
        "GPU@41.3C CPU@42C VDD_IN 6400mW/5000mW VDD_CPU_GPU_CV 2100mW/1500mW VDD_SOC 1300mW/1200mW",
        [2300, 40, 1109, 6.4, 1420, 42],
    ),
    "6": (
        "05-06-2025 10:11:12 RAM 2500/7620MB (lfb 4x4MB) CPU [9%@1728,1%@729] GR3D_FREQ 77%@[1020] "
        "cpu@53.2C gpu@55.1C tj@55.1C VDD_IN 9100mW/7000mW VDD_CPU_GPU_CV 3000mW/2000mW",
        [2500, 77, 1020, 9.1, 1728, 55.1],
    ),
    "7": (
        "07-08-2026 10:11:12 RAM 2600/7485MB (lfb 4x4MB) CPU [9%@1344,1%@729] GR3D_FREQ 20%@[612,612] "
        "cpu@48.5C/60.5C gpu@49C/61C VDD_IN 5200mW/5100mW/9000mW",
        [2600, 20, 612, 5.2, 1344, 49],
    ),
    "AGX Xavier": (
        "GPU@28C GPU 1100/900 CPU 400/300 SOC 2500/2400 CV 0/0 VDDRQ 200/100 SYS5V 2700/2600",
        [None, None, None, 6.9, None, 28],
    ),
    "AGX Orin": (
        "VDD_GPU_SOC 3100mW/2900mW VDD_CPU_CV 1400mW/1200mW VIN_SYS_5V0 5000mW/5100mW "
        "VDDQ_VDD2_1V8AO 1100mW/1000mW NC 0mW/0mW",
        [None, None, None, 9.5, None, None],
    ),
    "Thor": (
        "VDD_GPU 3000mW/2000mW VDD_CPU_SOC_MSS 7000mW/6000mW VIN_SYS_5V0 5000mW/5000mW VIN 21000mW/19000mW",
        [None, None, None, 21, None, None],
    ),
    "nothing": ("CV0@-256C", [None] * 6),
}


@pytest.mark.parametrize("jetpack", LINES)
def test_tegrastats_line_is_parsed(jetpack):
    line, values = LINES[jetpack]
    keys = "ram_mb", "gpu_percent", "gpu_mhz", "watts", "cpu_mhz", "celsius"
    assert parse_tegrastats(line) == {key: value for key, value in zip(keys, values) if value is not None}


def test_nano_sensors_are_read(tmp_path):
    rails, thermal = "sys/bus/i2c/drivers/ina3221x/6-0040/iio:device0/", "sys/class/thermal/"
    files = {
        rails + "rail_name_0": "POM_5V_GPU\n",
        rails + "in_power0_input": "900\n",
        rails + "rail_name_2": "POM_5V_IN\n",
        rails + "in_power2_input": "4500\n",
        thermal + "thermal_zone0/type": "GPU-therm\n",
        thermal + "thermal_zone0/temp": "61500\n",
        thermal + "thermal_zone1/type": "PMIC-Die\n",
        thermal + "thermal_zone1/temp": "100000\n",
        thermal + "cooling_device0/type": "pwm-fan\n",
        thermal + "cooling_device0/cur_state": "3\n",
        thermal + "cooling_device1/type": "gpu-balanced\n",
        thermal + "cooling_device1/cur_state": "0\n",
        "sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq": "1479000\n",
        "sys/class/devfreq/57000000.gpu/cur_freq": "921600000\n",
    }
    write_files(tmp_path, files)
    assert read_sensors(tmp_path) == {
        "watts": 4.5,
        "celsius": 61.5,
        "cpu_mhz": 1479,
        "gpu_mhz": 921.6,
        "throttled": 0,
    }
    write_files(tmp_path, {thermal + "cooling_device1/cur_state": "2\n"})
    assert read_sensors(tmp_path)["throttled"] == 1


def test_power_is_computed_from_voltage_and_current(tmp_path):
    rails = "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon3/"
    write_files(tmp_path, {rails + "in1_label": "VDD_IN\n", rails + "in1_input": "5000\n"})
    assert read_sensors(tmp_path) == {}
    write_files(tmp_path, {rails + "curr1_input": "1200\n"})
    assert read_sensors(tmp_path) == {"watts": 6}


@pytest.mark.parametrize(
    "names, extra_files, expected",
    [
        (["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"], {}, {"watts": 6}),
        (["VDD_GPU_SOC", "VDD_CPU_CV"], {}, {}),
        (["VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"], {}, {"watts": 6}),
        (
            ["VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"],
            {"ina238/2-0044/hwmon/hwmon5/power1_input": "21000000\n"},
            {"watts": 21},
        ),
    ],
    ids=["AGX Orin", "missing rail", "Thor without VIN", "Thor"],
)
def test_module_rails_are_summed_unless_an_input_rail_exists(tmp_path, names, extra_files, expected):
    drivers = write_files(tmp_path / "sys/bus/i2c/drivers", extra_files)
    for channel, name in enumerate(names, 1):
        files = {f"in{channel}_label": name, f"in{channel}_input": "5000", f"curr{channel}_input": "400"}
        write_files(drivers / "ina3221/1-0040/hwmon/hwmon3", files)
    assert read_sensors(tmp_path) == expected


def test_offline_thermal_zone_is_skipped(tmp_path, monkeypatch):
    write_files(tmp_path / "sys/class/thermal", {"thermal_zone0/temp": "48000\n", "thermal_zone2/temp": ""})
    read_bytes = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read_bytes(path) or None)  # As on EAGAIN.
    assert read_sensors(tmp_path) == {"celsius": 48}


def test_tegrastats_is_sampled_inside_the_block(tmp_path):
    write_files(
        create_nano_root(tmp_path), {"usr/bin/tegrastats": f"#!/bin/sh\necho '{NANO}'\nexec sleep 600\n"}
    )
    start = time.monotonic()
    with Telemetry(tmp_path) as telemetry:
        while not telemetry.samples and time.monotonic() < start + 30:
            time.sleep(0.01)
    assert telemetry.summarize_interval(start, time.monotonic())["watts"] == 5.12
    assert telemetry.summarize_interval(0, start) == {}


def test_interval_has_mean_power_and_maximum_temperature(tmp_path):
    with Telemetry(tmp_path) as telemetry:
        telemetry.samples += [
            (1, {"watts": 4, "celsius": 50}),
            (2, {"watts": 6, "celsius": 40}),
            (9, {"watts": 0}),
        ]
    assert telemetry.summarize_interval(0, 3) == {"watts": 5, "celsius": 50}
