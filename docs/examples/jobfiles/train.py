"""Stands in for a training script: fits one number by gradient descent."""

import argparse
import random
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--epochs", type=int, required=True)
parser.add_argument("--data", type=Path)
parser.add_argument("--out", type=Path, required=True)
args = parser.parse_args()

data = [float(word) for word in args.data.read_text().split()] if args.data else list(range(100))
weight = random.Random(args.seed).random()
for epoch in range(args.epochs):
    for value in data:
        weight += args.lr * (value - weight)
    loss = sum((value - weight) ** 2 for value in data) / len(data)
    print(f"epoch {epoch}: loss {loss:.1f}")
args.out.write_text(f"{loss:.1f}\n")
