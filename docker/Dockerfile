# Build from the repository's root: docker build -f docker/Dockerfile -t mrseg .
ARG BASE=debian:bookworm-slim
FROM ${BASE}

COPY docker/requirements.txt /opt/requirements.txt
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home mrseg \
    && python3 -m venv /opt/mrseg \
    && /opt/mrseg/bin/pip install --no-cache-dir --no-deps --requirement /opt/requirements.txt

COPY . /opt/source
RUN cd /opt/source \
    && /opt/mrseg/bin/pip install --no-cache-dir --no-deps . \
    && /opt/mrseg/bin/pip check \
    && packages=$(echo /opt/mrseg/lib/python3*/site-packages) \
    && cp docker/mrseg_cpu_target.py "$packages" \
    && echo 'import mrseg_cpu_target' > "$packages/mrseg_cpu_target.pth" \
    && /opt/mrseg/bin/python docker/compile_kernels.py \
    && ln -s /opt/mrseg/bin/mrseg /usr/local/bin/mrseg \
    && rm -rf /opt/source /tmp/*

# Apptainer shares the host's home folder; its packages must not replace the pinned ones.
ENV PYTHONNOUSERSITE=1 LANG=C.UTF-8
USER 1000
ENTRYPOINT ["mrseg"]
CMD ["--help"]
