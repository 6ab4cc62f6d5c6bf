# Branchwork with the extra `all`, for flows and for steps. From the repository's root:
#
#   docker build -f images/Dockerfile -t branchwork:cpu .
#   docker build -f images/Dockerfile -t branchwork:cuda --build-arg DEVICE=cuda .
#
# BASE is any image with Python 3.11 or later, venv and useradd. The classic builder is enough.
ARG BASE=python:3.11-slim-bookworm

# A stage of its own, so that only a change to the list reinstalls the dependencies.
FROM ${BASE} AS requirements
COPY pyproject.toml images/requirements.py /
RUN python3 /requirements.py /pyproject.toml > /requirements.txt

FROM ${BASE}
RUN useradd --create-home --uid 1000 branchwork \
    && install --directory --mode 1777 /cache \
    && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:${PATH} PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

# torch's default build carries CUDA's libraries, so the host needs only the driver and NVIDIA's toolkit.
ARG DEVICE=cpu
COPY constraints.txt /opt/
COPY --from=requirements /requirements.txt /opt/
RUN case "${DEVICE}" in \
        cpu) pip install --no-deps -c /opt/constraints.txt --index-url https://download.pytorch.org/whl/cpu torch ;; \
        cuda) ;; \
        *) echo "DEVICE is cpu or cuda, not ${DEVICE}" >&2; exit 1 ;; \
    esac \
    && pip install -c /opt/constraints.txt -r /opt/requirements.txt

COPY . /opt/branchwork
RUN pip install --no-deps --no-build-isolation /opt/branchwork

# /cache is a volume in steps' containers, which keeps compiled kernels and downloaded models between them.
ENV XDG_CACHE_HOME=/cache NUMBA_CACHE_DIR=/cache/numba DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
USER branchwork
WORKDIR /home/branchwork
CMD ["branchwork", "--help"]
