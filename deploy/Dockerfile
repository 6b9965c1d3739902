# From the repository's root: docker build -f deploy/Dockerfile --target cpu|cuda|vllm .
ARG VLLM_IMAGE=vllm/vllm-openai:v0.32.0

FROM debian:12-slim AS base
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home memshift \
    && install -d -o memshift /data /models
ENV HF_HOME=/models MEMSHIFT_DATA=/data
ENTRYPOINT ["memshift"]

# NVIDIA's own images are Ubuntu, whose oneDNN has another API.
FROM base AS nvidia-base
RUN curl -fsSLo /tmp/keyring.deb \
      https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb \
    && dpkg -i /tmp/keyring.deb && rm /tmp/keyring.deb

# ./run installs what scripts/packages.txt lists.
FROM base AS build
WORKDIR /src
COPY . .
RUN ./run package

FROM nvidia-base AS cuda-build
RUN apt-get update && apt-get install -y --no-install-recommends \
      cuda-cudart-dev-13-0 cuda-nvcc-13-0 libcublas-dev-13-0
ENV PATH=/usr/local/cuda-13.0/bin:$PATH
WORKDIR /src
COPY . .
RUN ./run package

FROM nvidia-base AS cuda
COPY --from=cuda-build /src/.tools/nccl/nvidia/nccl/lib/libnccl.so.2 /usr/local/lib/
RUN --mount=from=cuda-build,source=/src/build/dist,target=/dist \
    apt-get update && apt-get install -y --no-install-recommends \
      cuda-cudart-13-0 libcublas-13-0 /dist/memshift_*.deb /dist/memshift-cuda_*.deb \
    && rm -rf /var/lib/apt/lists/* && ldconfig
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001

FROM cuda-build AS wheel-build
RUN ./run wheel

# The CUDA back end takes cuBLASLt and NCCL from that image's Python packages.
FROM $VLLM_IMAGE AS vllm
RUN --mount=from=wheel-build,source=/src/build/wheel,target=/dist \
    pip install --no-cache-dir /dist/memshift-*.whl \
    && find "$(python3 -c 'import nvidia; print(nvidia.__path__[0])')" -type d -name lib \
      >/etc/ld.so.conf.d/nvidia-python.conf && ldconfig \
    && useradd --uid 10001 --create-home memshift && install -d -o memshift /models
COPY deploy/beside-vllm.sh /usr/local/bin/
ENV HF_HOME=/models
ENTRYPOINT ["beside-vllm.sh"]
USER 10001

FROM base AS cpu
RUN --mount=from=build,source=/src/build/dist,target=/dist \
    apt-get update && apt-get install -y --no-install-recommends /dist/memshift_*.deb \
    && rm -rf /var/lib/apt/lists/*
USER 10001
