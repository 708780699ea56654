# docker compose up --build --scale worker=2     the service, on port 8000
# docker compose exec api keepsight key          its API key
# docker compose run --rm batch                  track ./batch/manifest.csv into ./batch/results
# docker compose run --rm batch example.csv      track the example instead
#
# Other KEEPSIGHT_* settings go in a .env file next to this one.
name: keepsight

x-keepsight: &keepsight
  build:
    context: .
    args:
      REQUIREMENTS: ${KEEPSIGHT_REQUIREMENTS:-requirements.txt}
  init: true
  env_file:
    - path: .env
      required: false
  environment: &environment
    KEEPSIGHT_REDIS_URL: redis://redis:6379
    KEEPSIGHT_DATA_DIR: /data
    KEEPSIGHT_MODEL_DIR: /models
    KEEPSIGHT_HOST: 0.0.0.0
    KEEPSIGHT_PORT: "8000"
  volumes:
    - data:/data
    - models:/models
  depends_on:
    redis:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 20s

services:
  api:
    <<: *keepsight
    command: [keepsight, api]
    ports:
      - "${KEEPSIGHT_PORT:-8000}:8000"

  worker:
    <<: *keepsight
    command: [keepsight, worker]
    healthcheck:
      test: [CMD, keepsight, worker, --check]
      interval: 30s
      start_period: 120s

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      retries: 60
    restart: unless-stopped

  batch:
    <<: *keepsight
    profiles: [batch]
    # Root only reads the key. The batch runs as the directory's owner, who then owns the results.
    user: root
    entrypoint:
      - sh
      - -ec
      - |
        KEEPSIGHT_API_KEY=$${KEEPSIGHT_API_KEY:-$$(keepsight key)}
        export KEEPSIGHT_API_KEY
        exec setpriv --reuid="$$(stat -c %u .)" --regid="$$(stat -c %g .)" --clear-groups keepsight batch "$$@"
      - batch
    command: [manifest.csv]
    working_dir: /batch
    environment:
      <<: *environment
      KEEPSIGHT_URL: http://api:8000
      KEEPSIGHT_API_KEY: ${KEEPSIGHT_API_KEY:-}
    volumes:
      - data:/data:ro
      - ${KEEPSIGHT_BATCH_DIR:-./batch}:/batch
    # Not on the workers too: `run` would scale them back to one.
    depends_on:
      api:
        condition: service_healthy
    healthcheck:
      disable: true
    restart: "no"

volumes:
  data:
  models:
  redis:
