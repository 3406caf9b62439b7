# One image for the Ray head, the Ray workers and the Prefect worker. From the repository's root:
#   docker build -f deploy/Dockerfile -t labelmill:0.1.0 .
FROM python:3.14-slim-trixie

# KubeRay's probes call wget.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /src/
COPY labelmill /src/labelmill
# torch's wheels bring their own CUDA libraries; the node supplies the driver.
RUN pip install --no-cache-dir /src \
    && python -m spacy download en_core_web_sm \
    && useradd --create-home --uid 1000 labelmill

USER 1000
WORKDIR /home/labelmill
ENV HF_HOME=/home/labelmill/models \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 \
    DO_NOT_TRACK=1

# For nodes without internet: --build-arg FETCH="relabel-imagenet --preset gpu"
ARG FETCH=""
RUN if [ -n "$FETCH" ]; then sh -c "labelmill fetch $FETCH"; fi

CMD ["labelmill", "--help"]
