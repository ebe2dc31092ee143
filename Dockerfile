FROM python:3.11-slim

# cpu, cuda or cu126. A CUDA build of torch brings its own libraries, so the base image is the same.
ARG DEVICE=cpu
ENV PIP_NO_CACHE_DIR=1 HPO_HOME=/data NUMBA_CACHE_DIR=/home/hpo/numba

# On a GPU, torch hands some products to Triton, which compiles C.
RUN if [ "$DEVICE" != cpu ]; then \
        apt-get update \
        && apt-get install --yes --no-install-recommends gcc libc6-dev \
        && rm -rf /var/lib/apt/lists/*; \
    fi

WORKDIR /src
COPY scripts/install-torch.sh scripts/
RUN sh scripts/install-torch.sh python "$DEVICE"
COPY pyproject.toml README.md ./
COPY hpo hpo
COPY trials trials
COPY migrations migrations
RUN python -m pip install . \
    && useradd --uid 10001 --create-home hpo \
    && install -d -o hpo -g hpo /data

USER 10001
WORKDIR /data
# As the user who trains, since Numba ignores a cache that it cannot write to.
RUN python -P -m trials.rl.agents.rainbow.compiled
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/readyz', timeout=8)"]
ENTRYPOINT ["hpo"]
CMD ["serve", "--host", "0.0.0.0"]
