# Greenroom's server and worker. compose.yaml runs it; docs/reference/operations.md explains both.
FROM docker.io/library/python:3.11-slim-bookworm AS build

WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY examples examples
COPY src src
# As constraints, the lock pins what is installed and adds no development tool.
RUN python -m venv /opt/greenroom \
    && /opt/greenroom/bin/pip install --no-cache-dir --constraint requirements.lock '.[azure,bedrock,vertex]'

FROM docker.io/library/python:3.11-slim-bookworm

# For code evaluations and harness jobs.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git ripgrep \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data greenroom
COPY --from=build /opt/greenroom /opt/greenroom

ENV PATH=/opt/greenroom/bin:$PATH \
    GREENROOM_DATA_DIR=/data/server \
    GREENROOM_LOG_LEVEL=info
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8090
ENTRYPOINT ["greenroom"]
CMD ["serve", "--host", "0.0.0.0"]
