# Two servers, two workers and a Redis that loses nothing. From the project's folder:
#
#   printf '[[callers]]\ntoken = "%s"\nactor = "me"\n' "$(openssl rand -hex 24)" > examples/tokens.toml
#   REDIS_PASSWORD=$(openssl rand -hex 24) docker compose -f examples/compose.yaml up --build

x-durabridge: &durabridge
  build:
    context: ..
    dockerfile_inline: |
      FROM python:3.13-slim
      COPY pyproject.toml README.md LICENSE /src/
      COPY host /src/host
      COPY bridges /src/bridges
      COPY conformance /src/conformance
      RUN pip install --no-cache-dir '/src[all]'
  environment:
    DURABRIDGE_APP: durabridge_conformance.fixtures:app # put your own app in the image, and name it here
    DURABRIDGE_STORE: redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD}@redis:6379
  depends_on:
    redis:
      condition: service_healthy
  restart: unless-stopped
  deploy:
    replicas: 2

services:
  server:
    <<: *durabridge
    command: durabridge serve --host 0.0.0.0 --no-worker --tokens /run/secrets/tokens
    ports: ["127.0.0.1:8000-8001:8000"] # either one serves any task, so balance between them as you like
    secrets: [tokens]

  worker:
    <<: *durabridge
    command: durabridge worker
    stop_grace_period: 1m # for actions in flight, which a shutdown waits for

  redis:
    image: redis:8
    command: >
      redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
      --requirepass ${REDIS_PASSWORD}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: redis-cli ping | grep PONG
      interval: 2s
    volumes: [tasks:/data]
    restart: unless-stopped

secrets:
  tokens:
    file: tokens.toml

volumes:
  tasks:
