"""Runs in the guest: a line of shell comes in on a serial port, and its result goes out."""

import json
import subprocess
import tempfile
import time

with open("/dev/virtio-ports/agent", "r+b", buffering=0) as port:
    while True:
        if not (line := port.readline()):  # the host is not connected
            time.sleep(0.1)
            continue
        request = json.loads(line)
        # Files and not pipes, which something left in the background would hold open.
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            status = subprocess.call(request["argv"], stdin=subprocess.DEVNULL, stdout=out, stderr=err)
            out.seek(0), err.seek(0)
            answer = json.dumps([request["number"], status, out.read(), err.read()]).encode() + b"\n"
        while answer:
            answer = answer[port.write(answer) :]
