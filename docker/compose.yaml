# Serves $MODELS/model.rbm to callers that have the token. docs/serving.md says how to make one.
#   MODELS=$PWD/models TOKEN_FILE=$PWD/secrets/token docker compose -f docker/compose.yaml up
services:
  rbmlm:
    image: rbmlm
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      RBMLM_METRICS_LISTEN: 0.0.0.0:9090
      RBMLM_TOKEN_FILE: /run/secrets/token
    secrets: [token]
    ports:
      - 127.0.0.1:50051:50051
      - 127.0.0.1:9090:9090
    volumes:
      # A folder, since a mounted file would not show its replacement.
      - ${MODELS:?set MODELS to the absolute path of the folder with model.rbm}:/models:ro
      - cache:/cache
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    stop_grace_period: 40s
    restart: unless-stopped

secrets:
  token:
    file: ${TOKEN_FILE:?set TOKEN_FILE to the absolute path of a file with the bearer token}

volumes:
  cache:
