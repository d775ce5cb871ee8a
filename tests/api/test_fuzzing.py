"""Schemathesis over every route: whatever is sent, the answer is no 5xx, and has the documented shape."""

import os

import requests
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from tests.harness import free_port

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 10))  # of each route


def test_no_request_gets_a_server_error(make_queue, tmp_path):
    no_cluster = f'kubernetes.kubeconfig = "{tmp_path}/none"'  # in place of that of whoever runs the test
    queue = make_queue(config=f'listen = "127.0.0.1:{(port := free_port())}"\n{no_cluster}')
    queue.add("echo done", "false")
    queue.drain()
    queue.run("pause")  # nothing that is made up here may run
    queue.add("true", "true", hold=True)
    queue.api("POST", "/v1/reservations", {"pid": os.getpid()})
    schema = schemathesis.openapi.from_dict(queue.api("GET", "/openapi.json"))
    operations = [result.ok() for result in schema.get_all_operations()]
    operations.sort(key=lambda operation: (operation.method != "get", "prune" in operation.path))
    for operation in operations:
        _fuzz(queue, operation, f"http://127.0.0.1:{port}")
    assert len(operations) > 35
    assert all(job["attempts"] == 0 or job["id"] <= 2 for job in queue.jobs())
    assert not list(queue.home.glob("jobs/*/notify*"))
    assert "Traceback" not in (queue.home / "daemon.log").read_text()


def _fuzz(queue, operation, url):
    headers = {"Authorization": f"Bearer {queue.api('POST', '/v1/tokens')['token']}"}
    # These would end the pause or the daemon, so they are only sent what they must refuse.
    unsafe = operation.path in ("/v1/gpus/resume", "/v1/daemon/stop")
    if unsafe:
        headers = {"Authorization": f"Bearer {queue.api('POST', '/v1/tokens', {'read_only': True})['token']}"}
    cases = st.one_of(operation.as_strategy(mode) for mode in GenerationMode)

    @settings(
        max_examples=EXAMPLES,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(cases, st.sampled_from([None, 1, 2, 3, 5]))
    def check(case, job):
        for name in ("follow", "wait"):  # which only make the answer wait
            if isinstance(case.query, dict):
                case.query.pop(name, None)
        if isinstance(case.body, dict) and isinstance(case.body.get("notify"), str):
            del case.body["notify"]  # it runs in spite of a pause
        if job and "id" in (case.path_parameters or {}) and "tokens" not in operation.path:
            case.path_parameters["id"] = job
        if job and "selection" in operation.path:
            case.query = {"select": str(job)}
        if operation.path == "/v1/events":
            request = case.as_transport_kwargs(url, headers)
            with requests.request(**request, stream=True, timeout=60) as response:
                assert response.status_code < 500
            return
        response = case.call(url, headers=headers)
        case.validate_response(response, checks=[not_a_server_error, response_schema_conformance])

    check()
