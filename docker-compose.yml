# The tier on one machine. It has no API keys, so its ports are published on loopback alone.
#   docker compose up                              chat on port 7480, notes on 7470 and 7481
#   docker compose --profile gpu up worker-gpu     chat on port 7490
#   docker compose --profile vllm up worker-vllm   chat on port 7491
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
  depends_on: [store]
  healthcheck:
    test: [CMD, curl, --fail, --silent, http://127.0.0.1:7480/healthz]
    interval: 5s
    start_period: 30m

x-gpu: &gpu
  <<: *model
  profiles: [gpu]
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

  # Each of these is a corrector and a worker in one process, so that no KV is handed over.
  worker:
    <<: *model
    command: [inference, --store=store:7470, --http=0.0.0.0:7480, --allow-no-keys]
    ports: [127.0.0.1:7480:7480]

  worker-gpu:
    <<: *gpu
    image: memshift:0.1.0-cuda
    build: {context: ., dockerfile: deploy/Dockerfile, target: cuda}
    command: [inference, --device=cuda, --store=store:7470, --http=0.0.0.0:7480, --allow-no-keys]
    ports: [127.0.0.1:7490:7480]

  # vLLM runs in the same container, with the corrector's weights.
  worker-vllm:
    <<: *gpu
    profiles: [vllm]
    image: memshift:0.1.0-vllm
    build: {context: ., dockerfile: deploy/Dockerfile, target: vllm}
    command:
      - inference
      - --device=cuda
      - --store=store:7470
      - --http=0.0.0.0:7480
      - --allow-no-keys
      - --engine=vllm
      - --engine-url=http://127.0.0.1:8000
      - --
      - ${MEMSHIFT_MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct}
      - --host=127.0.0.1
      - --load-format=memshift
      - --gpu-memory-utilization=0.68
      - --kv-transfer-config
      - >-
        {"kv_connector": "MemshiftConnector", "kv_connector_module_path": "memshift.vllm",
        "kv_role": "kv_consumer", "kv_load_failure_policy": "recompute"}
    shm_size: 1gb
    ports: [127.0.0.1:7491:7480]

volumes:
  records:
  chunks:
  models:
