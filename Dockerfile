ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY extender extender
RUN python -m venv --without-pip /opt/venv
RUN python -m pip --python /opt/venv/bin/python install --no-cache-dir --constraint constraints.txt .

FROM ${BASE}
COPY --from=build /opt/venv /opt/venv
# One thread is all that the ledger's arithmetic uses.
ENV PATH=/opt/venv/bin:$PATH OPENBLAS_NUM_THREADS=1
USER 65532:65532
# Fail the build, and not the rollout, if this user cannot run the command or load the server's libraries.
RUN vgpu-extender --version && python -c "import uvloop, extender.server.process"
ENTRYPOINT ["vgpu-extender"]
CMD ["--help"]
