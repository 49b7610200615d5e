#!/bin/sh
# Fail if a Jetson would compile any dependency but pycuda, or if its requirements conflict. Needs micromamba.
# pip evaluates environment markers for the running interpreter, so each JetPack's Python version is installed.
set -eu
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

get_pin() {
    grep -ho "$1==[0-9.]*" scripts/setup.sh scripts/jetson-requirements.txt
}

run_pip() {
    "$work/$version/bin/python" -m pip --quiet --disable-pip-version-check "$@"
}

download_wheels() {
    # shellcheck disable=SC2046
    run_pip download --dest "$work/wheels" --find-links "$work" --only-binary :all: \
        --platform manylinux2014_aarch64 $(seq -f '--platform manylinux_2_%g_aarch64' 17 "$glibc_minor") "$@"
}

check_jetpack() {
    version=$1 glibc_minor=$2
    micromamba create --yes --quiet --prefix "$work/$version" --channel conda-forge "python=$version" pip setuptools wheel
    if [ "$version" = 3.6 ]; then
        # This release of pytools has only an sdist. Its wheel matches aarch64 only if it is pure Python.
        run_pip wheel --no-deps --wheel-dir "$work" "$(get_pin pytools)"
        download_wheels --no-deps "$(get_pin onnxruntime)"
    fi
    download_wheels --requirement scripts/jetson-requirements.txt --no-build-isolation '.[benchmarks]' 'pytest>=7'
    echo "Python $version on aarch64: every dependency has a wheel"
}

check_jetpack 3.6 27  # JetPack 4
check_jetpack 3.8 31  # JetPack 5
check_jetpack 3.10 35 # JetPack 6
check_jetpack 3.12 39 # JetPack 7
