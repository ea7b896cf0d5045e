# A chat server and an embedding server on one card, each with a memory cap, and their metrics.
#   MODELS=/srv/models docker compose -f deploy/compose.yaml up
# The ports are published on loopback alone. Add --api-key to a server before you publish it wider.
name: oldflame

x-on-the-card: &on-the-card
  image: ${IMAGE:-localhost/oldflame-llama}
  restart: unless-stopped
  volumes:
    - ${MODELS:?set MODELS to the folder that holds chat.gguf and embed.gguf}:/models:ro
    - ledgers:/run/oldflame
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            device_ids: ["${CARD:-0}"]
            capabilities: [gpu]

services:
  chat:
    <<: *on-the-card
    command: --host 0.0.0.0 --port 8080 -m /models/chat.gguf
    ports: ["127.0.0.1:8080:8080"]
    environment:
      OLDFLAME_SHARE_DIR: /run/oldflame
      OLDFLAME_NAME: chat
      OLDFLAME_MEMORY: ${CHAT_MEMORY:-8G}
      OLDFLAME_WEIGHT: "3"

  embeddings:
    <<: *on-the-card
    command: --host 0.0.0.0 --port 8080 -m /models/embed.gguf --embeddings
    ports: ["127.0.0.1:8081:8080"]
    environment:
      OLDFLAME_SHARE_DIR: /run/oldflame
      OLDFLAME_NAME: embeddings
      OLDFLAME_MEMORY: ${EMBEDDINGS_MEMORY:-2G}
      OLDFLAME_WEIGHT: "1"

  metrics:
    <<: *on-the-card
    entrypoint: [oldflame]
    command: metrics --host 0.0.0.0
    ports: ["127.0.0.1:9477:9477"]
    environment:
      OLDFLAME_SHARE_DIR: /run/oldflame

volumes:
  ledgers:
