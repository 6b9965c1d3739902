# The tier on one machine. It has no API keys, so its ports are published on loopback alone.
#   docker compose up                            chat on port 7480, notes on 7470 and 7481
#   docker compose --profile gpu up worker-gpu   chat on port 7490
name: memshift

x-cpu: &cpu
  image: memshift:0.1.0
  pull_policy: never # One service builds each image. Two that build one tag at once collide.
  restart: unless-stopped
  stop_grace_period: 30s

x-model: &model
  <<: *cpu
  environment:
    MEMSHIFT_MODEL: ${MEMSHIFT_MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct}
    HF_TOKEN: ${HF_TOKEN:-}
  volumes: [models:/models]

x-gpu: &gpu
  <<: *model
  profiles: [gpu]
  image: memshift:0.1.0-cuda
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: memshift
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-memshift}
    volumes: [records:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=memshift]
      interval: 2s
      retries: 30

  store:
    <<: *cpu
    build: {context: ., dockerfile: deploy/Dockerfile, target: cpu}
    command: [store, --grpc=0.0.0.0:7470, --http=0.0.0.0:7481, --allow-no-keys]
    environment:
      MEMSHIFT_DATA: /data
      MEMSHIFT_RECORDS: postgres://memshift@postgres/memshift
      PGPASSWORD: ${POSTGRES_PASSWORD:-memshift}
    volumes: [chunks:/data]
    ports: [127.0.0.1:7470:7470, 127.0.0.1:7481:7481]
    depends_on:
      postgres: {condition: service_healthy}

  corrector:
    <<: *model
    command: [corrector, --store=store:7470, --grpc=0.0.0.0:7471, --allow-no-keys]
    depends_on: [store]

  worker:
    <<: *model
    command: [worker, --corrector=corrector:7471, --http=0.0.0.0:7480, --allow-no-keys]
    ports: [127.0.0.1:7480:7480]
    depends_on: [corrector]
    healthcheck: &ready
      test: [CMD, curl, --fail, --silent, http://127.0.0.1:7480/healthz]
      interval: 5s
      start_period: 30m

  corrector-gpu:
    <<: *gpu
    build: {context: ., dockerfile: deploy/Dockerfile, target: cuda}
    command: [corrector, --device=cuda, --store=store:7470, --grpc=0.0.0.0:7471, --allow-no-keys]
    ipc: shareable
    shm_size: 1gb
    depends_on: [store]

  worker-gpu:
    <<: *gpu
    command: [worker, --device=cuda, --corrector=corrector-gpu:7471, --http=0.0.0.0:7480, --allow-no-keys]
    ipc: service:corrector-gpu # KV then comes through shared memory.
    ports: [127.0.0.1:7490:7480]
    depends_on: [corrector-gpu]
    healthcheck: *ready

volumes:
  records:
  chunks:
  models:
