# Four shards, two at a time, packed onto one GPU.
apiVersion: batch/v1
kind: Job
metadata:
  name: embed
spec:
  completions: 4
  parallelism: 2
  completionMode: Indexed
  backoffLimit: 1
  template:
    metadata:
      annotations:
        hami.io/gpu-scheduler-policy: binpack
    spec:
      restartPolicy: Never
      containers:
        - name: embed
          image: docker.io/library/python:3.12-slim
          command: [sh, -c]
          args: ['echo "shard $JOB_COMPLETION_INDEX of $(CORPUS) on GPU $CUDA_VISIBLE_DEVICES"']
          env:
            - {name: CORPUS, value: news}
          resources:
            limits:
              nvidia.com/gpu: 1
              nvidia.com/gpumem: 3000  # MiB
              nvidia.com/gpucores: 30
              memory: 256Mi
