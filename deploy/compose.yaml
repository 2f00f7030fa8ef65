# Outlast on one Restate node. Put OUTLAST_TOKEN and your provider's key in .env, beside this file.
name: outlast

services:
  # Holds the network that the other two share, so that either can restart alone. Restate reaches
  # Outlast's endpoint on its loopback, where no one else can, so that needs no identity key.
  network:
    image: debian:bookworm-slim
    command: [sleep, infinity]
    init: true
    restart: unless-stopped
    ports:
      - 127.0.0.1:3000:3000 # The web UI and /api
      # Restate's ingress and its admin UI have no login. Never publish them beyond loopback.
      - 127.0.0.1:8080:8080
      - 127.0.0.1:9070:9070

  restate:
    image: docker.restate.dev/restatedev/restate:1.8.1
    # Its data is kept under this name, which would otherwise change with the container.
    command: [--node-name=restate-1]
    network_mode: service:network
    restart: unless-stopped
    volumes:
      - restate:/restate-data

  outlast:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    network_mode: service:network
    depends_on: [restate]
    restart: unless-stopped
    stop_grace_period: 20s
    env_file: .env
    environment:
      OUTLAST_TOKEN: ${OUTLAST_TOKEN:?put a long random one in deploy/.env}
      RESTATE_INGRESS_URL: http://127.0.0.1:8080
      RESTATE_ADMIN_URL: http://127.0.0.1:9070
    volumes:
      - sandboxes:/var/lib/outlast

volumes:
  restate:
  sandboxes:
