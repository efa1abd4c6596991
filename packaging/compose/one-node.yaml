# One broker. Clients on this machine use localhost:9092, and other containers corelog:19092.
#
#   docker compose -f packaging/compose/one-node.yaml up --wait
name: corelog

services:
  corelog:
    image: corelog
    build: ../..
    environment:
      CORELOG_LISTEN: CONTAINERS://0.0.0.0:19092,HOST://0.0.0.0:9092
      CORELOG_ADVERTISE: CONTAINERS://corelog:19092,HOST://localhost:9092
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - data:/var/lib/kafka/data
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 2m

volumes:
  data:
