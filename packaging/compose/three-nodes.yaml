# A cluster on one machine. Clients on it use localhost:9092, and other containers corelog-1:19092.
#
#   docker build -t corelog .
#   docker compose -f packaging/compose/three-nodes.yaml up --wait
name: corelog-cluster

x-node: &node
  image: corelog
  pull_policy: never
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 2m

x-settings: &settings
  CORELOG_NODE_ID: hostname
  CORELOG_LISTEN: CONTAINERS://0.0.0.0:19092,HOST://0.0.0.0:9092
  CORELOG_CLUSTER_LISTEN: 0.0.0.0:9093
  CORELOG_PEERS: 1@corelog-1:9093,2@corelog-2:9093,3@corelog-3:9093

services:
  corelog-1:
    <<: *node
    hostname: corelog-1
    environment:
      <<: *settings
      CORELOG_ADVERTISE: CONTAINERS://corelog-1:19092,HOST://localhost:9092
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - data-1:/var/lib/kafka/data

  corelog-2:
    <<: *node
    hostname: corelog-2
    environment:
      <<: *settings
      CORELOG_ADVERTISE: CONTAINERS://corelog-2:19092,HOST://localhost:9094
    ports:
      - 127.0.0.1:9094:9092
    volumes:
      - data-2:/var/lib/kafka/data

  corelog-3:
    <<: *node
    hostname: corelog-3
    environment:
      <<: *settings
      CORELOG_ADVERTISE: CONTAINERS://corelog-3:19092,HOST://localhost:9096
    ports:
      - 127.0.0.1:9096:9092
    volumes:
      - data-3:/var/lib/kafka/data

volumes:
  data-1:
  data-2:
  data-3:
