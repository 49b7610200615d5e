import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import runtime
from tests.fakes.filesystem import write_files

SYSTEM_PYTHON = os.path.realpath(sys.executable)
PACKAGES = ".venv/lib/python{}.{}/site-packages".format(*sys.version_info)

each_command = pytest.mark.parametrize(
    "module", ["runtime.track", "engines", "benchmarks.evaluate", "benchmarks.bench"]
)


@pytest.fixture
def checkout(tmp_path):
    """A checkout whose ``.venv`` has a numpy that exits with status 42 when imported."""
    for package in ("benchmarks", "calibration", "engines", "runtime"):
        shutil.copytree(
            str(Path(runtime.__file__).parents[1] / package),
            str(tmp_path / package),
            ignore=shutil.ignore_patterns("bundles"),
        )
    (tmp_path / ".venv/bin").mkdir(parents=True)
    return write_files(tmp_path, {f"{PACKAGES}/numpy.py": "raise SystemExit(42)"})


def uses_venv(python, checkout, module="runtime.track"):
    return subprocess.run([str(python), "-m", module, "--help"], cwd=str(checkout)).returncode == 42


@each_command
def test_interpreter_that_created_the_venv_uses_it_without_activation(checkout, module):
    (checkout / ".venv/bin/python").symlink_to(SYSTEM_PYTHON)
    assert uses_venv(SYSTEM_PYTHON, checkout, module)


def test_other_interpreter_with_its_own_libraries_ignores_the_venv(checkout):
    write_files(checkout, {".venv/bin/python": "#!/bin/sh\nexit 42\n", "onnxruntime.py": ""})
    assert not uses_venv(SYSTEM_PYTHON, checkout)


@pytest.mark.skipif(sys.version_info < (3, 10), reason="older Pythons do not keep their command line")
@each_command
def test_other_interpreter_without_libraries_executes_the_venv(checkout, module):
    hidden = "import sys; sys.path[:] = [p for p in sys.path if not p.endswith('-packages')]"
    script = f'#!/bin/sh\n[ "$*" = "-m {module} --help" ] && exit 42\n'
    write_files(checkout, {".venv/bin/python": script, "bare/sitecustomize.py": hidden})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(checkout / "bare"))
        assert uses_venv(SYSTEM_PYTHON, checkout, module)


def test_active_environment_ignores_the_venv(checkout):
    (checkout / ".venv/bin/python").symlink_to(SYSTEM_PYTHON)
    subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", str(checkout / "own")], check=True)
    assert not uses_venv(checkout / "own/bin/python", checkout)


def test_importing_the_package_leaves_sys_path_unchanged(checkout):
    (checkout / ".venv/bin/python").symlink_to(SYSTEM_PYTHON)
    script = "import sys; before = list(sys.path); import runtime; assert sys.path == before"
    subprocess.run([SYSTEM_PYTHON, "-c", script], cwd=str(checkout), check=True)
