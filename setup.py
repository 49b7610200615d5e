"""Package metadata, kept in setup.py because the Jetson Nano's pip is too old for anything newer."""

from runpy import run_path

from setuptools import find_namespace_packages, setup

# All but runtime are namespace packages, so that they do not shadow a user's directory of the same name.
PACKAGES = ["benchmarks", "calibration", "engines", "export", "models", "runtime", "training"]

# On a Jetson, OpenCV and TensorRT come from JetPack and a wheel would hide them. So they are all extras.
# scripts/jetson-requirements.txt has what a Jetson gets instead.
CPU = ["onnxruntime>=1.10", 'protobuf==3.19.6; python_version < "3.7"', "opencv-python-headless>=4.1.1"]
ENGINES = [*CPU, "onnx>=1.16", "sympy"]
# matplotlib has no wheel for Python 3.6 on aarch64, so a Nano uses Ubuntu's python3-matplotlib.
BENCHMARKS = ['matplotlib>=3.3; python_version >= "3.7"', "rgbt==1.0.1"]
# Export needs the TorchScript exporter, which is deprecated; 2.16 is the newest release known to have it.
TORCH = ["torch~=2.16.0", "safetensors>=0.4"]
EXPORT = [*ENGINES, *TORCH, "onnxsim>=0.9"]
TRAIN = [*CPU, *TORCH, "huggingface_hub", "matplotlib>=3.3"]
# TensorRT-RTX parses and builds without a GPU, which lets the tests check the graphs with a real parser.
PARSER = [
    f'tensorrt-rtx-cu13-{part}~=1.7.1; sys_platform == "linux" and platform_machine == "x86_64"'
    for part in ("bindings", "libs")
]
TOOLS = [
    "pytest>=7",
    "ruff~=0.17.9",
    "mypy~=2.5.0",
    "import-linter~=2.18",
    "types-tabulate",
    "types-tqdm",
    "setuptools>=70.1",
]

setup(
    name="rgbt-edge-tracker",
    version=run_path("runtime/version.py")["VERSION"],
    description="Color + thermal target tracking on a Jetson Nano: PyTorch to ONNX to TensorRT",
    license="Apache-2.0",
    python_requires=">=3.6",
    packages=find_namespace_packages(
        include=[pattern for name in PACKAGES for pattern in (name, name + ".*")]
    ),
    entry_points={"console_scripts": ["rgbt-tracker = runtime.cli.main:main"]},
    package_data={"models": ["weights/*"], "runtime": ["bundles/*/*"], "training": ["recipes/*"]},
    install_requires=[
        'numpy>=1.19.4; python_version >= "3.7"',
        'numpy==1.19.4; python_version < "3.7"',  # 1.19.5 crashes with SIGILL on a Nano.
        "tabulate>=0.8.10",
        "tqdm>=4.60",
    ],
    extras_require={
        "cpu": CPU,
        "engines": ENGINES,
        "tensorrt": [*ENGINES, "tensorrt", "pycuda"],
        "benchmarks": BENCHMARKS,
        "export": EXPORT,
        "train": TRAIN,
        "dev": sorted({*EXPORT, *TRAIN, *BENCHMARKS, *PARSER, *TOOLS}),
    },
)
