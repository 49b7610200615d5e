#!/bin/sh
# Install one of setup.py's extras into .venv. The Makefile calls this from the root of the checkout.
# Usage: setup.sh jetson|workstation EXTRA PYTHON
set -eu
machine=$1 extra=$2 python=$3

fail() {
    echo "error: $1" >&2
    exit 1
}

install() {
    .venv/bin/python -m pip install --disable-pip-version-check "$@"
}

make_venv() {
    [ ! -x .venv/bin/pip ] || return 0
    "$python" -c 'import ensurepip' 2>/dev/null ||
        fail "$python cannot make a virtual environment: run \`sudo apt update && sudo apt install python3-venv python3-dev\`"
    "$python" -m venv "$@" .venv
}

set_up_workstation() {
    pinned=$(cat .python-version)
    fix="install Python $pinned, run \`rm -rf .venv\` and try again"
    case $extra in
    export | train | dev)
        [ "$minor" -ge "${pinned#3.}" ] || fail "this needs Python $pinned, not 3.$minor: $fix"
        ;;
    esac
    make_venv
    install --editable ".[$extra]" || {
        [ "$minor" -le "${pinned#3.}" ] || fail "ONNX Runtime may have no build for Python 3.$minor yet: $fix"
        exit 1
    }
}

# TensorRT and OpenCV are JetPack's own, so the environment sees the system's packages.
set_up_jetson() {
    case $extra in
    export | train)
        fail "training and export run on a workstation: copy the bundle from there and name it with MODEL=DIR"
        ;;
    esac
    PATH=/usr/local/cuda/bin:$PATH
    command -v nvcc >/dev/null || fail "CUDA's compiler is missing: run \`sudo apt update && sudo apt install nvidia-jetpack\`"
    "$python" -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("tensorrt"))' ||
        fail "$python has no TensorRT: run \`sudo apt update && sudo apt install nvidia-jetpack\` and add PYTHON=/usr/bin/python3"
    "$python" -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
        fail "Python's headers are missing: run \`sudo apt update && sudo apt install python3-venv python3-dev\`"
    make_venv --system-site-packages
    case $extra in
    benchmarks) set -- '.[benchmarks]' ;;
    dev) set -- '.[benchmarks]' 'pytest>=7' ;;
    *) set -- . ;;
    esac
    if [ "$minor" -eq 6 ]; then
        # pip 9 cannot read current wheels. An isolated build would fetch a numpy that does not compile.
        install pip==21.3.1
        install --prefer-binary --requirement scripts/jetson-requirements.txt
        install --no-deps onnxruntime==1.10.0
        install --no-build-isolation pycuda==2022.1
        install --prefer-binary --no-build-isolation --editable "$@"
    else
        install 'pip>=24'
        install --prefer-binary --requirement scripts/jetson-requirements.txt pycuda --editable "$@"
    fi
}

[ ! -x .venv/bin/pip ] || python=.venv/bin/python
minor=$("$python" -c 'import sys; print(sys.version_info[1])') || fail "cannot run $python: add PYTHON=python3"
case $machine in
jetson) set_up_jetson ;;
*) set_up_workstation ;;
esac

# An extra that includes another makes a second run of pip unnecessary.
case $extra in
dev) touch .venv/.has-cpu .venv/.has-engines .venv/.has-benchmarks ;;
export) touch .venv/.has-cpu .venv/.has-engines ;;
engines | train) touch .venv/.has-cpu ;;
esac
[ "$machine $extra" != "workstation dev" ] || touch .venv/.has-export .venv/.has-train
