# yaml-language-server: $schema=../../jobfile.schema.json
jobs:
  server:
    matrix:
      node: [0]  # with GPUs on two NUMA nodes: [0, 1], and one replica
    replicas: 2
    numa: "{node}"
    run: python3 server.py --port {port}
    ready: {http: /health, deadline: 5m}
    live: {http: /health, every: 10s}
    restarts: 2
  router:
    needs: server
    run: python3 router.py --port {port} --servers {server.ports}
    ready: {tcp: main}
    gpus: 0
  bench:
    needs: router
    matrix:
      requests: [4, 8]
    run: python3 bench.py --url http://127.0.0.1:{router.port}/generate --requests {requests}
    gpus: 0
