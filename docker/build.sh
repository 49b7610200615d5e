#!/bin/sh
# Build the image for the Jetson that this runs on. SYSROOT replaces / in tests.
set -eu
cd "$(dirname "$0")/.."

fail() {
    echo "error: $1" >&2
    exit 1
}

release=${SYSROOT:-}/etc/nv_tegra_release
[ -r "$release" ] || fail "this is not a Jetson: run \`make docker\` on the board, or \`make demo\` here"
l4t=$(sed -n 's/^# R\([0-9]*\) (release), REVISION: \([0-9.]*\).*/\1.\2/p' "$release")
case $l4t in
32.7.*) base=l4t-base tag=r32.7.1 ;;
32.6.*) fail "JetPack 4.6.0 has no image: upgrade to 4.6.1 or later, or use \`make demo\` without a container" ;;
35.*) base=l4t-jetpack tag=r35.4.1 ;;
36.[0-3].*) fail "L4T $l4t cannot run the r36.4.0 image: upgrade to JetPack 6.1 or later, or use \`make demo\` without a container" ;;
36.*) base=l4t-jetpack tag=r36.4.0 ;;
*) fail "there is no image for L4T $l4t: use \`make demo\` without a container" ;;
esac

runtime=$(docker info --format '{{.DefaultRuntime}}') ||
    fail "the Docker daemon is unreachable: start it, run \`sudo usermod -aG docker \$USER\` and log in again"
mounts=
# The setup looks for CUDA and TensorRT, which JetPack 4 mounts from the host. BuildKit never mounts them.
if [ "$base" = l4t-base ]; then
    [ "$runtime" = nvidia ] ||
        fail 'add "default-runtime": "nvidia" to /etc/docker/daemon.json, then restart Docker: the build needs CUDA'
    export DOCKER_BUILDKIT=0
    # Newer container toolkits mount CUDA only on this request. The stock 1.7 always mounts it, and refuses to
    # start a container that makes the request.
    image=nvcr.io/nvidia/$base:$tag
    docker pull "$image"
    if docker run --rm --env NVIDIA_REQUIRE_JETPACK=csv-mounts=all "$image" true 2>/dev/null; then
        mounts=csv-mounts=all
    fi
fi
exec docker build --file docker/Dockerfile --build-arg "BASE=$base" --build-arg "TAG=$tag" \
    --build-arg "HOST_MOUNTS=$mounts" --tag rgbt-edge-tracker .
