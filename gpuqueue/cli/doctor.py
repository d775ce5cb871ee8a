"""`doctor`."""

from argparse import Namespace

from gpuqueue.cli.arguments import add_json
from gpuqueue.cli.terminal import connect, paint, print_json
from gpuqueue.model.errors import QueueError
from gpuqueue.model.text import safe

doctor_flags = add_json


def doctor(args: Namespace) -> int:
    try:
        answer = connect().get("/v1/daemon/checks")
    except QueueError as error:
        answer = {"checks": [{"name": "daemon", "status": "problem", "detail": str(error)}]}
    if args.json:
        print_json(answer)
    for check in () if args.json else answer["checks"]:
        print(f"{paint(check['status'].ljust(8))} {check['name']:<8} {safe(check['detail'])}")
    return int(any(check["status"] == "problem" for check in answer["checks"]))
