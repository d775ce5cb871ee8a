"""Sends requests one after another, and says who answered each and how soon."""

import argparse
import time
from urllib.request import ProxyHandler, build_opener

parser = argparse.ArgumentParser()
parser.add_argument("--url", required=True)
parser.add_argument("--requests", type=int, required=True)
args = parser.parse_args()

direct = build_opener(ProxyHandler({}))
for _ in range(args.requests):
    start = time.perf_counter()
    with direct.open(args.url) as answer:
        print(f"{answer.read().decode()} answered in {(time.perf_counter() - start) * 1000:.1f} ms")
