# One recipe for JetPack 4.6, 5 and 6. docker/build.sh picks the base that matches the board.
ARG BASE=l4t-base
ARG TAG=r32.7.1
FROM nvcr.io/nvidia/${BASE}:${TAG}
ARG BASE
ARG HOST_MOUNTS=
ARG DEBIAN_FRONTEND=noninteractive

# pycuda's build looks for nvcc. OpenBLAS in numpy 1.19.5 mistakes the Nano's CPU. On JetPack 4, CUDA and
# TensorRT are mounted from the host, and newer container runtimes mount them only if HOST_MOUNTS asks.
ENV PATH=/opt/tracker/.venv/bin:/usr/local/cuda/bin:${PATH} \
    OPENBLAS_CORETYPE=ARMV8 \
    NVIDIA_REQUIRE_JETPACK=${HOST_MOUNTS} \
    JETSON=yes \
    LANG=C.UTF-8 \
    XDG_CACHE_HOME=/cache

RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential ca-certificates curl gnupg python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

# JetPack 4's base has no OpenCV, and PyPI's has no GStreamer, so JetPack's own is installed, with the
# shared libraries that it loads. matplotlib has no wheel there.
RUN if [ "$BASE" = l4t-base ]; then \
        curl -fsS -o /etc/apt/trusted.gpg.d/jetson.asc https://repo.download.nvidia.com/jetson/jetson-ota-public.asc \
        && echo 'deb https://repo.download.nvidia.com/jetson/common r32.7 main' >/etc/apt/sources.list.d/jetson.list \
        && apt-get update \
        && apt-get install -y --no-install-recommends libopencv-python libavcodec57 libavformat57 libswscale4 \
            libgtk2.0-0 libtbb2 python3-matplotlib \
        && rm -rf /var/lib/apt/lists/*; \
    fi

# The dependencies come first, so that a change to the code does not compile pycuda again.
WORKDIR /opt/tracker
COPY Makefile setup.py pyproject.toml ./
COPY runtime/version.py runtime/
COPY scripts scripts
RUN PIP_NO_CACHE_DIR=1 make setup PYTHON=/usr/bin/python3
RUN .venv/bin/python -c 'import cv2'
COPY . .
RUN touch .venv/.has-* && install -d -m 1777 /cache

ENV PYTHONPATH=/opt/tracker
WORKDIR /data
CMD ["python3", "-m", "runtime.doctor"]
