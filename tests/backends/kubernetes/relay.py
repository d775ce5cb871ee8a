"""Stands between a daemon and the API server, so that a test can cut the way, or act at a chosen request."""

import json
import re
import select
import socket
import ssl
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


class Passage(BaseRequestHandler):
    def handle(self):
        relay = self.server
        if relay.is_down:
            return
        context = ssl.create_default_context(cafile=relay.api.certificate)
        plain = socket.create_connection(("127.0.0.1", urlsplit(relay.api.url).port))
        with context.wrap_socket(plain, server_hostname="127.0.0.1") as server, suppress(OSError):
            relay.open.add(self.request)
            self._pass_on(relay, server)
        relay.open.discard(self.request)

    def _pass_on(self, relay, server):
        instead_of_the_answer = None
        while not relay.is_down:
            ready = [server] if server.pending() else select.select([self.request, server], [], [])[0]
            if self.request in ready:
                if not (data := self.request.recv(1 << 16)):
                    return
                if line := re.match(rb"(\w+ /\S+) HTTP", data):
                    relay.requests.append(line[1].decode())
                    if relay.canned and re.match(relay.canned[0], relay.requests[-1]):
                        answer, relay.canned = relay.canned[1], None
                        self.request.sendall(answer)
                        return
                    if relay.trap and re.match(relay.trap[0], relay.requests[-1]):
                        instead_of_the_answer, relay.trap = relay.trap[1], None
                server.sendall(data)
            if server in ready:
                server.setblocking(False)
                try:
                    data = server.recv(1 << 16)
                except ssl.SSLWantReadError:  # it was only TLS's own traffic
                    continue
                finally:
                    server.setblocking(True)
                if instead_of_the_answer:
                    instead_of_the_answer()
                    relay.sprung.set()
                if instead_of_the_answer or not data:
                    return
                self.request.sendall(data)


class Relay(ThreadingTCPServer):
    """It takes plain HTTP, so that it can read the requests."""

    def __init__(self, api):
        super().__init__(("127.0.0.1", 0), Passage)
        self.api, self.url = api, f"http://127.0.0.1:{self.server_address[1]}"
        self.is_down, self.open, self.requests = False, set(), []
        self.trap, self.canned, self.sprung = None, None, threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def lose_the_answer(self, request, then=lambda: None):
        """The next request that matches is carried out, and `then` is called in place of passing on its answer."""
        self.sprung.clear()
        self.trap = (request, then)

    def answer(self, request, body):
        """The next request that matches gets this, and does not reach the server."""
        self.canned = (
            request,
            b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n%s\n" % json.dumps(body).encode(),
        )

    def cut(self):
        self.is_down = True
        for each in list(self.open):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self.is_down = False

    def __exit__(self, *_):
        self.cut()
        self.shutdown()
        self.server_close()
