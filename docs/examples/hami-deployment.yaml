# Two servers with half a GPU each, which run until they are cancelled, and a quota for their team.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: server
spec:
  replicas: 2
  selector:
    matchLabels: {app: server}
  template:
    metadata:
      labels: {app: server}
    spec:
      containers:
        - name: server
          image: docker.io/library/python:3.12-slim
          command: [python3, -m, http.server, --bind, 127.0.0.1, $(GPUQUEUE_PORT)]
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /, port: http}
          livenessProbe:
            tcpSocket: {port: http}
            periodSeconds: 30
          resources:
            limits:
              nvidia.com/gpu: 1
              nvidia.com/gpumem-percentage: 50
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpus
  namespace: vision
spec:
  hard:
    limits.nvidia.com/gpu: 2
    limits.nvidia.com/gpumem: 32768
