"""Stands in for a model server: answers every request with the id of its job."""

import argparse
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int, required=True)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"job {os.environ['GPUQUEUE_JOB_ID']}".encode())


ThreadingHTTPServer(("127.0.0.1", parser.parse_args().port), Handler).serve_forever()
