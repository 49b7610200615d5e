"""Directories that fake a machine's file system."""

LIBRARIES = "usr/lib/aarch64-linux-gnu/"


def write_files(root, files):
    """Write text files below a directory. Those that start with ``#!`` can be run."""
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if text.startswith("#!"):
            path.chmod(0o755)
    return root


def make_release_file(major, revision):
    return {"etc/nv_tegra_release": f"# R{major} (release), REVISION: {revision}, GCID: 1, EABI: aarch64\n"}


def create_nano_root(root):
    """Create the files of a correctly configured Jetson Nano with JetPack 4.6.1."""
    files = {
        "sys/firmware/devicetree/base/model": "NVIDIA Jetson Nano Developer Kit\0",
        "proc/meminfo": "MemTotal: 4050944 kB\nMemAvailable: 3072000 kB\nSwapTotal: 2048000 kB\n",
        "proc/swaps": "Filename Type Size Used Priority\n/dev/zram0 partition 2048000 0 5\n",
        "usr/sbin/nvpmodel": "#!/bin/sh\necho 'NVPM WARN: no fan'\necho 'NV Power Mode: MAXN'\necho 0\n",
        LIBRARIES + "tegra/libcuda.so.1.1": "code",
        LIBRARIES + "libnvinfer.so.8.2.1": "code",
        "usr/local/cuda-10.2/targets/aarch64-linux/lib/libcudart.so.10.2": "code",
    }
    return write_files(root, {**files, **make_release_file(32, "7.1")})
