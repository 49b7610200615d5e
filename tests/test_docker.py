"""The scripts, against a fake for Docker. No test here builds or starts an image."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.fakes.filesystem import make_release_file, write_files

DOCKER = Path(__file__).resolve().parents[1] / "docker"
FAKE_DOCKER = """#!/bin/sh
case $* in
info*) echo "$RUNTIME" ;;
pull*) ;;
run*csv-mounts=all*) [ "$TOOLKIT" != 1.7 ] ;;
*) printf '%s\\n' "buildkit=$DOCKER_BUILDKIT" "$@" ;;
esac
"""


def run_script(script, root, *arguments, runtime="nvidia", cwd=None, toolkit="1.10"):
    write_files(root, {"bin/docker": FAKE_DOCKER})
    env = {"PATH": f"{root}/bin:{os.environ['PATH']}", "SYSROOT": str(root), "RUNTIME": runtime}
    env["TOOLKIT"] = toolkit
    return subprocess.run([DOCKER / script, *arguments], env=env, cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize(
    "release, expected",
    [
        ((32, "7.6"), {"BASE=l4t-base", "TAG=r32.7.1", "buildkit=0"}),
        ((35, "6.4"), {"BASE=l4t-jetpack", "TAG=r35.4.1"}),
        ((36, "4.4"), {"BASE=l4t-jetpack", "TAG=r36.4.0"}),
    ],
)
def test_base_image_depends_on_the_l4t_release(tmp_path, release, expected):
    assert expected <= set(
        run_script("build.sh", write_files(tmp_path, make_release_file(*release))).stdout.splitlines()
    )


@pytest.mark.parametrize(
    "files, message",
    [
        ({}, "not a Jetson"),
        (make_release_file(39, "2.1"), "no image"),
        (make_release_file(36, "3.0"), "upgrade to JetPack 6.1"),
        (make_release_file(32, "7.1"), "default-runtime"),
    ],
)
def test_build_that_cannot_work_is_rejected(tmp_path, files, message):
    process = run_script("build.sh", write_files(tmp_path, files), runtime="runc")
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (1, "", 1)
    assert message in process.stderr


def test_run_mounts_devices_and_cache_and_passes_arguments_verbatim(tmp_path):
    write_files(tmp_path, {"dev/video0": "", "dev/video2": "", "tmp/argus_socket": "", 'my "a,b:c"/x': ""})
    command = ["python3", "--video", "it's $HOME ! `x` *"]
    arguments = run_script("run.sh", tmp_path, *command, cwd=tmp_path / 'my "a,b:c"').stdout.splitlines()
    assert arguments[-4:] == ["rgbt-edge-tracker", *command]
    assert {
        ("--runtime", "nvidia"),
        ("--device", f"{tmp_path}/dev/video0"),
        ("--device", f"{tmp_path}/dev/video2"),
        ("--volume", f"{tmp_path}/tmp/argus_socket:/tmp/argus_socket"),
        ("--volume", "rgbt-edge-tracker-cache:/cache"),
        ("--mount", f'type=bind,"source={tmp_path}/my ""a,b:c""",target=/data'),
    } <= set(zip(arguments, arguments[1:]))


@pytest.mark.parametrize("toolkit, expected", [("1.7", ""), ("1.10", "csv-mounts=all")])
def test_host_mounts_are_requested_only_if_the_toolkit_accepts_the_request(tmp_path, toolkit, expected):
    process = run_script("build.sh", write_files(tmp_path, make_release_file(32, "7.1")), toolkit=toolkit)
    assert f"HOST_MOUNTS={expected}" in process.stdout.splitlines()


def test_run_adds_the_numeric_group_of_the_render_node(tmp_path):
    write_files(tmp_path, {"dev/dri/renderD128": ""})
    arguments = run_script("run.sh", tmp_path).stdout.splitlines()
    group_id = (tmp_path / "dev/dri/renderD128").stat().st_gid
    assert ("--group-add", str(group_id)) in zip(arguments, arguments[1:])


@pytest.mark.parametrize("major, expected", [(35, True), (36, False)])
def test_run_preloads_gldispatch_on_jetpack_5(tmp_path, major, expected):
    process = run_script("run.sh", write_files(tmp_path, make_release_file(major, "4.1")))
    assert ("LD_PRELOAD=libGLdispatch.so.0" in process.stdout) == expected


def test_run_omits_absent_devices(tmp_path):
    process = run_script("run.sh", tmp_path, cwd="/")
    assert process.returncode == 0 and "--device" not in process.stdout and "argus" not in process.stdout
