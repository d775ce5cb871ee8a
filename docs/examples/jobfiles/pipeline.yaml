# yaml-language-server: $schema=../../jobfile.schema.json
output: runs
defaults:
  gpus: 0
  time: 1h
jobs:
  prepare:
    run: mkdir -p data && seq 100 > data/train.txt
    makes: data
  train:
    needs: prepare
    requires: [train.py, data/train.txt]
    matrix:
      - {lr: 1e-2, epochs: 2}
      - {lr: 1e-3, epochs: 5}
    run: python3 train.py --lr {lr} --epochs {epochs} --data data/train.txt --out {output}/loss.txt
    gpus: 1
  report:
    needs: train
    run: grep . {train.output}/*/loss.txt | tee {output}/report.txt
  alert:
    needs: {train: failure}
    run: echo "Training failed. The logs are in {train.output}."
