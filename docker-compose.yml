# docker compose up          a CPU server on 127.0.0.1:50051
# docker compose up gpu      a GPU server on 127.0.0.1:50052
# docker compose up proxy    three CPU servers behind nginx on 127.0.0.1:50053
# docker compose up asr      a CPU server on 127.0.0.1:50054, with the folder $MODEL as "asr"
# docker compose up asr-gpu  the same on a GPU, in float16, on 127.0.0.1:50055
#
# These admit anyone who can reach them, so they are published on loopback only.
# docs/deployment.md says how to share one.

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-server: &server
  <<: *confined
  build: {context: ., dockerfile: docker/Dockerfile, target: cpu}
  environment: &environment {SEQWIRE_INSECURE: "1", SEQWIRE_GRACE: "20"}
  stop_grace_period: 30s

x-model: &model
  type: bind
  source: ${MODEL:-./asr}  # What `seqwire export` wrote.
  target: /models/asr
  read_only: true
  bind: {create_host_path: false}

services:
  cpu:
    <<: *server
    ports: ["127.0.0.1:50051:50051"]

  gpu: &gpu
    <<: *server
    profiles: [gpu]
    build:
      context: .
      dockerfile: docker/Dockerfile
      target: cuda
      args: {CUDA: "${CUDA:-12}"}
    ports: ["127.0.0.1:50052:50051"]
    volumes: ["kernels:/var/cache/seqwire"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  asr:
    <<: *server
    profiles: [asr]
    environment: {<<: *environment, SEQWIRE_MODEL: asr=/models/asr}
    ports: ["127.0.0.1:50054:50051"]
    volumes: [*model]

  asr-gpu:
    <<: *gpu
    profiles: [asr-gpu]
    environment: {<<: *environment, SEQWIRE_MODEL: asr=/models/asr, SEQWIRE_DTYPE: float16}
    ports: ["127.0.0.1:50055:50051"]
    volumes: [*model, "kernels:/var/cache/seqwire"]

  # The proxy hashes names, so each server has its own. Replicas of one service would share one.
  server-0: &scaled
    <<: *server
    profiles: [scaled]
  server-1: *scaled
  server-2: *scaled

  proxy:
    <<: *confined
    profiles: [scaled]
    image: nginx:1.30-alpine
    user: "101:101"
    entrypoint: [nginx, -e, stderr, -c, /etc/seqwire/nginx.conf]
    ports: ["127.0.0.1:50053:50051"]
    sysctls:  # For its connections to the servers. The kernel's own would take two hours.
      net.ipv4.tcp_keepalive_time: 30
      net.ipv4.tcp_keepalive_intvl: 10
      net.ipv4.tcp_keepalive_probes: 3
    volumes:
      - ./docker/nginx.conf:/etc/seqwire/nginx.conf:ro
      - ./docker/compose/listen.conf:/etc/seqwire/listen.conf:ro
      - ./docker/compose/servers.conf:/etc/seqwire/servers.conf:ro
    depends_on:
      server-0: {condition: service_healthy}
      server-1: {condition: service_healthy}
      server-2: {condition: service_healthy}

volumes:
  kernels:
