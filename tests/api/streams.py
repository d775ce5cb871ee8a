"""Responses that are read while they are still being written."""

import json
from http.client import HTTPConnection
from typing import NamedTuple


class Message(NamedTuple):
    name: str
    data: dict
    id: str | None


class Stream:
    def __init__(self, queue, path, headers=None):
        self._http = HTTPConnection("gpuqueue")
        self._http.sock = queue.dial()
        self._http.request("GET", path, headers=headers or {})
        self.response = self._http.getresponse()
        assert self.response.status == 200, self.response.read()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.response.close()
        self._http.close()


class Events(Stream):
    def __init__(self, queue, query="", after=None):
        super().__init__(queue, f"/v1/events?{query}", after and {"Last-Event-ID": after})
        self.opening = self.next()

    def next(self):
        fields = {}
        while "data" not in fields:
            while (line := self.response.readline().decode()) != "\n":
                assert line, "the stream ended"
                name, _, value = line.rstrip("\n").partition(": ")
                fields[name] = value
        return Message(fields["event"], json.loads(fields["data"]), fields.get("id"))

    def through(self, **data):
        """The next messages, up to the first that has these values."""
        found = [self.next()]
        while not data.items() <= found[-1].data.items():
            found.append(self.next())
        return found
