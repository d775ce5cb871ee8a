# yaml-language-server: $schema=../../jobfile.schema.json
vars:
  epochs: 3
output: runs
jobs:
  train:
    matrix:
      lr: [1e-3, 1e-4]
      seed: [1, 2]
    name: train-{lr}-{seed}
    run: python3 train.py --lr {lr} --seed {seed} --epochs {epochs} --out {output}/loss.txt
    gpu_mem: 8G
    requires: [train.py, python3]
