"""The project works away from its checkout. Its dependencies are those of the Python that runs the tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from runtime.boxes import compute_iou, read_boxes
from runtime.cli.main import SUBCOMMANDS
from runtime.version import VERSION
from tests.fakes.filesystem import write_files

CHECKOUT = Path(__file__).resolve().parents[1]
PACKAGES = ("benchmarks", "calibration", "engines", "export", "models", "runtime", "training")
PIP = (sys.executable, "-m", "pip")
OFFLINE = ("--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir")


def run_process(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def list_package_files(root):
    paths = (path for name in PACKAGES for path in (root / name).rglob("*"))
    return {path.relative_to(root) for path in paths if path.is_file() and "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the work tree as it is now."""
    directory = tmp_path_factory.mktemp("repository")
    for name in PACKAGES:
        shutil.copytree(CHECKOUT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("setup.py", "pyproject.toml", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, directory)
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for arguments in (("init", "-q"), ("add", "."), ("commit", "-qm", "Snapshot")):
        run_process("git", *settings, *arguments, cwd=directory)
    return directory


def install_package(source, site):
    run_process(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, source)
    return site


@pytest.fixture(scope="module")
def site(repository, tmp_path_factory):
    """A directory in which the wheel is installed."""
    directory = tmp_path_factory.mktemp("wheel")
    run_process(*PIP, "wheel", *OFFLINE, "--wheel-dir", directory, repository)
    return install_package(next(directory.glob("*.whl")), directory / "site")


@pytest.fixture
def project(site, tmp_path, monkeypatch):
    """A user's empty project as the current directory, with the installed package on the paths."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("PATH", str(site / "bin"), prepend=os.pathsep)
    return tmp_path


def test_wheel_and_git_installs_contain_every_file(repository, site, tmp_path):
    git_site = install_package(f"git+{repository.as_uri()}", tmp_path / "site")
    assert list_package_files(site) == list_package_files(git_site) == list_package_files(repository)


def test_installed_command_tracks(site, project, pair_directory):
    assert run_process(sys.executable, "-c", "import runtime; print(runtime.__file__)").startswith(str(site))
    run_process("rgbt-tracker", "track", "--video", pair_directory, "--output", "boxes.txt")
    expected = read_boxes(pair_directory / "groundtruth.txt")
    assert compute_iou(read_boxes(project / "boxes.txt"), expected).mean() > 0.5


def test_version_matches_the_package_metadata(site, project):
    assert run_process("rgbt-tracker", "--version") == f"rgbt-tracker {VERSION}\n"
    assert (site / f"rgbt_edge_tracker-{VERSION}.dist-info").is_dir()


@pytest.mark.parametrize("subcommand", SUBCOMMANDS)
def test_subcommand_prints_its_help(subcommand, project):
    assert "--help" in run_process("rgbt-tracker", subcommand, "--help")


@pytest.mark.parametrize("module", ["mine", "__init__"])
def test_user_directories_with_our_package_names_stay_importable(module, project):
    names = [name for name in PACKAGES if name != "runtime"]
    write_files(project, {f"{name}/{file}.py": "" for name in names for file in ("mine", module)})
    imports = ", ".join(f"{name}.mine" for name in names)
    script = f"from runtime import Tracker; import {imports}; print(Tracker().model)"
    assert run_process(sys.executable, "-c", script) == "dusiamie\n"


@pytest.mark.parametrize(
    "arguments", [["-m", "runtime.track"], ["-m", "engines"], ["bin/rgbt-tracker", "track"]], ids=" ".join
)
def test_missing_cpu_extra_gives_one_line(arguments, site, tmp_path):
    write_files(tmp_path, {"sitecustomize.py": "import sys; sys.modules['cv2'] = None"})
    environment = dict(os.environ, PYTHONPATH=f"{tmp_path}{os.pathsep}{site}")
    command = [sys.executable, *arguments]
    process = subprocess.run(command, cwd=site, env=environment, capture_output=True, text=True)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert "cv2" in process.stderr and "[cpu]" in process.stderr
