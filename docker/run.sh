#!/bin/sh
# Run a command in the image, in the current directory, with the GPU, the cameras and a persistent engine cache.
# Usage: docker/run.sh [COMMAND...]. SYSROOT replaces / in tests.
set -eu
root=${SYSROOT:-}

# Options are put in front one by one, so that the command's arguments are passed unchanged.
set -- rgbt-edge-tracker "$@"
for device in "$root"/dev/video*; do
    [ ! -e "$device" ] || set -- --device "$device" "$@"
done
# From JetPack 6, CUDA opens a render node. Its group has another ID, or none, in the image.
for device in "$root"/dev/dri/renderD*; do
    [ ! -e "$device" ] || set -- --group-add "$(stat -c %g "$device")" "$@"
done
# On JetPack 5, GStreamer's plugin scanner runs out of static TLS unless this library is loaded first.
if grep -qs '^# R35 ' "$root/etc/nv_tegra_release"; then
    set -- --env LD_PRELOAD=libGLdispatch.so.0 "$@"
fi
[ ! -e "$root/tmp/argus_socket" ] || set -- --volume "$root/tmp/argus_socket:/tmp/argus_socket" "$@"
[ ! -e "$root/etc/nv_tegra_release" ] || set -- --volume "$root/etc/nv_tegra_release:/etc/nv_tegra_release:ro" "$@"
if [ -t 0 ] && [ -t 1 ]; then
    set -- --tty "$@"
fi

# --mount reads CSV, so the quotes keep a comma or a colon in the directory's name.
here=$(printf %s "$PWD" | sed 's/"/""/g')
exec docker run --rm --interactive --init --runtime nvidia --user "$(id -u):$(id -g)" --group-add video \
    --env HOME=/cache --volume rgbt-edge-tracker-cache:/cache --mount "type=bind,\"source=$here\",target=/data" "$@"
