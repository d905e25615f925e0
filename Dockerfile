# A worker image for Dataflow, Flink and Spark. Both versions must be those of the machine that submits the job:
#   docker build --build-arg PYTHON_VERSION=3.11 --build-arg BEAM_VERSION=2.78.0 --tag IMAGE .
ARG PYTHON_VERSION=3.11
ARG BEAM_VERSION=2.78.0
FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION}
ARG BEAM_VERSION

COPY . /tmp/tarloom
RUN pip install --no-cache-dir "/tmp/tarloom[s3,hub,image,audio]" "apache-beam[gcp]==${BEAM_VERSION}" \
    && rm -rf /tmp/tarloom \
    && python -c "import tarloom.transforms"

# The entry point stays Beam's worker launcher.
