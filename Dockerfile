# For a GPU: --build-arg CUDA=13.0.2, a release of the CUDA that torch's wheel on PyPI is built for.
ARG CUDA=""
ARG BASE=${CUDA:+nvidia/cuda:${CUDA}-devel-ubuntu24.04}
FROM ${BASE:-debian:bookworm-slim}
ARG CUDA

# Kernels are compiled at run time, and Triton builds its launcher against Python's headers.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates g++ git python3 python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/venv/bin:$PATH \
    HF_HOME=/opt/huggingface \
    MEMKERNEL_HOME=/data

# Torch has its own layer, so that an upgrade of memkernel does not download it again.
COPY constraints.txt /src/
RUN python3 -m venv /opt/venv \
    && cpu="--no-deps --index-url https://download.pytorch.org/whl/cpu" \
    && if [ -n "$CUDA" ]; then cpu=""; fi \
    && pip install --no-cache-dir --constraint /src/constraints.txt $cpu torch

COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[postgres,ray]"

# Outside the volume, which would hide it.
RUN python -c "from memkernel.retrieval.vectors.embedding import load_encoder; \
from memkernel.settings import Settings; load_encoder(Settings().embedding_model)" \
    && chmod -R a+rX "$HF_HOME"

RUN useradd --uid 10001 --create-home memkernel \
    && install -d -o memkernel -g memkernel -m 700 /data
USER 10001
WORKDIR /home/memkernel
VOLUME /data
EXPOSE 8700

# Not urllib, which would send this through any proxy in the environment.
HEALTHCHECK --interval=30s --timeout=5s --start-period=60s CMD ["python", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8700); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]

ENTRYPOINT ["memkernel"]
CMD ["serve", "--host", "0.0.0.0"]
