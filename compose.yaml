# PostgreSQL, two replicas and a worker. docs/reference/operations.md says how to start it.
name: greenroom

x-greenroom: &greenroom
  build:
    context: .
    dockerfile: Containerfile
  environment:
    GREENROOM_DATABASE_URL: postgresql://greenroom@postgres/greenroom
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it in .env} # apart, so it needs no escaping
    GREENROOM_ADMIN_TOKEN: ${GREENROOM_ADMIN_TOKEN:?set it in .env}
    GREENROOM_SECRET_KEY: ${GREENROOM_SECRET_KEY:?set it in .env}
    GREENROOM_NEW_SECRET_KEY: ${GREENROOM_NEW_SECRET_KEY:-}
    GREENROOM_METRICS_TOKEN: ${GREENROOM_METRICS_TOKEN:-}
    GREENROOM_PUBLIC_URL: ${GREENROOM_PUBLIC_URL:-}
    GREENROOM_OIDC_ISSUER: ${GREENROOM_OIDC_ISSUER:-}
    GREENROOM_OIDC_CLIENT_ID: ${GREENROOM_OIDC_CLIENT_ID:-}
    GREENROOM_OIDC_CLIENT_SECRET: ${GREENROOM_OIDC_CLIENT_SECRET:-}
    GREENROOM_OIDC_SCOPES: ${GREENROOM_OIDC_SCOPES:-}
    GREENROOM_OIDC_GROUPS_CLAIM: ${GREENROOM_OIDC_GROUPS_CLAIM:-}
    GREENROOM_GRACE: "120"
    OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
  depends_on:
    postgres:
      condition: service_healthy
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request as r; r.urlopen("http://127.0.0.1:8090/api/ready", timeout=4)
    interval: 10s
    start_period: 30s
  init: true
  restart: unless-stopped
  stop_grace_period: 150s # longer than GREENROOM_GRACE, to write the last runs and spans

services:
  postgres:
    image: docker.io/library/postgres:15
    environment:
      POSTGRES_USER: greenroom
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # By TCP: while it first sets itself up, it listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, greenroom]
      interval: 2s
      retries: 30
    restart: unless-stopped

  replica-1:
    <<: *greenroom
    command: [serve, --host, 0.0.0.0, --port, "8090", --no-worker]
    ports: ["127.0.0.1:8090:8090"]

  replica-2:
    <<: *greenroom
    command: [serve, --host, 0.0.0.0, --port, "8090", --no-worker]
    ports: ["127.0.0.1:8091:8090"]

  worker:
    <<: *greenroom
    command: [worker, --host, 0.0.0.0, --port, "8090"]
    volumes:
      - worker:/data # the harnesses that you install
    # Code evaluations and harness jobs run in bubblewrap, which an engine's defaults forbid.
    # These let it make its namespaces, and weaken the container's own walls.
    # security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]

volumes:
  postgres:
  worker:
