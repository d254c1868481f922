# A three-node cluster. Programs on the host connect to localhost:9092-9094, and other containers
# connect to node1:9092. Start it with:
#   docker compose -f configs/compose.yaml up --build --wait
#
# The nodes have no authentication. Any container on this network, and any program on the host, can
# read, write and delete everything. docs/deployment.md explains how to add users and TLS.

name: tinylog

x-node: &node
  build:
    context: ..
    dockerfile: configs/Dockerfile
  restart: unless-stopped
  stop_grace_period: 60s
  environment:
    TINYLOG_LISTEN: 0.0.0.0:9092
    TINYLOG_EXTERNAL_LISTEN: 0.0.0.0:19092
    TINYLOG_PEERS: node1:9092,node2:9092,node3:9092
    TINYLOG_INSECURE: "true"
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import http.client as h; c = h.HTTPConnection('127.0.0.1:9092'); c.request('GET', '/readyz'); assert c.getresponse().status == 200
    interval: 5s
    start_period: 60s

services:
  node1:
    <<: *node
    command: serve --advertise node1:9092 --external-advertise localhost:9092
    ports: ["127.0.0.1:9092:19092"]
    volumes: ["node1:/var/lib/tinylog"]
  node2:
    <<: *node
    command: serve --advertise node2:9092 --external-advertise localhost:9093
    ports: ["127.0.0.1:9093:19092"]
    volumes: ["node2:/var/lib/tinylog"]
  node3:
    <<: *node
    command: serve --advertise node3:9092 --external-advertise localhost:9094
    ports: ["127.0.0.1:9094:19092"]
    volumes: ["node3:/var/lib/tinylog"]

volumes:
  node1:
  node2:
  node3:
