"""Passes each request on to the next server in turn."""

import argparse
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--servers", type=int, nargs="+", required=True)
args = parser.parse_args()
ports = cycle(args.servers)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = HTTPConnection("127.0.0.1", next(ports))
        server.request("GET", self.path)
        with server.getresponse() as answer:
            self.send_response(answer.status)
            self.end_headers()
            self.wfile.write(answer.read())


ThreadingHTTPServer(("127.0.0.1", args.port), Handler).serve_forever()
