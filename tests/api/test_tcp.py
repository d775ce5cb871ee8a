"""TCP, TLS and tokens."""

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest

from tests.harness import exchange, free_port, require, until


@pytest.fixture
def served(make_queue):
    queue = make_queue(config=f'listen = "127.0.0.1:{(port := free_port())}"\nhosts = ["gpus.example.org"]')
    queue.port, queue.token = port, queue.api("POST", "/v1/tokens")["token"]
    queue.remote = {
        "GPUQUEUE_URL": f"http://127.0.0.1:{port}",
        "GPUQUEUE_TOKEN": queue.token,
        "GPUQUEUE_HOME": "/nowhere",
    }
    return queue


def ask(port, token, method="GET", path="/v1/me", body=None, **headers):
    return exchange(
        HTTPConnection("127.0.0.1", port), method, path, body, {"Authorization": f"Bearer {token}"} | headers
    )


def follow(port, token):
    channel = socket.create_connection(("127.0.0.1", port), 60)
    channel.sendall(
        f"GET /v1/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n".encode()
    )
    assert channel.recv(12) == b"HTTP/1.1 200"
    return channel


def test_tcp_is_off_until_it_is_asked_for_and_a_link_outlasts_a_restart(make_queue):
    queue = make_queue()
    assert psutil.Process(queue.pid).net_connections("inet") == []
    link, *_, tunnel = queue.run("web", "--port", port := free_port()).stdout.splitlines()
    assert f"-L {port}:127.0.0.1:{port} " in tunnel
    assert urlsplit(link).netloc == f"127.0.0.1:{port}"
    queue.run("daemon", "stop")
    queue.start()
    assert ask(port, link.partition("#token=")[2]).json["uid"] == os.getuid()


def test_the_commands_work_over_tcp_and_keep_the_environment_to_themselves(served):
    command = 'echo "${KEPT-unset} $GIVEN ${GPUQUEUE_TOKEN-unset}"'
    done = served.run(
        "add", "--follow", "--env", "GIVEN=yes", "--", command, env=served.remote | {"KEPT": "secret"}
    )
    assert done.stdout == "unset yes unset\n"
    for change, status, words in (
        ({"GPUQUEUE_TOKEN": "wrong"}, 3, "gpuqueue token create"),
        ({"GPUQUEUE_TOKEN": ""}, 2, "Set GPUQUEUE_TOKEN"),
        ({"GPUQUEUE_URL": "127.0.0.1:1"}, 2, "such as http://"),
        ({"GPUQUEUE_URL": f"http://127.0.0.1:{free_port()}"}, 3, "cannot reach the daemon"),
    ):
        assert words in served.run("ls", env=served.remote | change, status=status).stderr
    assert "cannot make another" in served.run("token", "create", env=served.remote, status=3).stderr


def test_a_token_is_stored_hashed_and_ends_with_its_streams_when_revoked_or_expired(served):
    lasting = served.run("token", "create", "--name", "laptop", "--expires", "30d").stdout
    assert lasting.count("\n") == 1
    listed = served.run("token", "list", "--json").stdout
    assert [(token["name"], bool(token["expires_at"])) for token in json.loads(listed)["tokens"]] == [
        (None, False),
        ("laptop", True),
    ]
    for content in [
        listed.encode(),
        *(path.read_bytes() for path in served.home.iterdir() if path.is_file()),
    ]:
        assert lasting.strip()[3:].encode() not in content
    assert "laptop" in served.run("token", "list").stdout
    revoked = follow(served.port, lasting.strip())
    served.run("token", "revoke", 2)
    brief = served.api("POST", "/v1/tokens", {"expires": "6s"})["token"]
    for token, stream in ((lasting.strip(), revoked), (brief, follow(served.port, brief))):
        with stream:
            until(lambda stream=stream: not stream.recv(1 << 16), "the stream to be cut")
        assert ask(served.port, token).status == 401
    assert ask(served.port, served.token).status == 200


def test_a_page_elsewhere_cannot_submit_even_with_a_token(served):
    def status(**headers):
        return ask(served.port, served.token, "POST", "/v1/jobs", {"commands": ["true"]}, **headers).status

    for origin in ("http://evil.example", "null", f"http://127.0.0.1:{served.port + 1}"):
        assert status(Origin=origin) == 403
    for host in ("evil.example", f"{os.uname().nodename}.evil.example", ""):
        assert status(Host=host, Origin=f"http://{host}") == 403
    assert served.jobs() == []
    for host in ("localhost:9000", "[::1]:9000", "GPUS.example.org"):
        assert status(Host=host, Origin=f"http://{host}") == 201


def test_idle_strangers_cannot_push_out_a_token_holder(served):
    with ExitStack() as stack:
        stream = stack.enter_context(follow(served.port, served.token))
        idle = [
            stack.enter_context(socket.create_connection(("127.0.0.1", served.port), 60)) for _ in range(200)
        ]
        assert idle[0].recv(1) == b""
        assert ask(served.port, served.token, "POST", "/v1/jobs", {"commands": ["true"]}).status == 201
        until(lambda: b"succeeded" in stream.recv(1 << 16))


def test_a_reload_moves_the_port_or_adds_tls_or_changes_nothing(served):
    require(shutil.which("openssl"), "openssl")
    config, cert, key = (served.home / name for name in ("config.toml", "cert.pem", "key.pem"))
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    listen = f'listen = "127.0.0.1:{served.port}"\n'
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for bad, words in (
            (f'listen = "127.0.0.1:{taken.getsockname()[1]}"', "already in use"),
            (f'{listen}tls_cert = "{key}"', "cannot load"),
            ("listen = 8642", "such as"),
        ):
            config.write_text(bad)
            assert words in served.run("daemon", "reload", status=2).stderr
            assert ask(served.port, served.token).status == 200

    config.write_text(f'{listen}tls_cert = "{cert}"\ntls_key = "{key}"\ndriver_timeout = "5s"')
    assert "`driver_timeout` changes only when" in served.run("daemon", "reload").stderr
    secure = served.remote | {"GPUQUEUE_URL": f"https://127.0.0.1:{served.port}"}
    assert "is not trusted" in served.run("ls", env=secure, status=3).stderr
    assert (
        served.run("add", "--follow", "--", "echo hi", env=secure | {"SSL_CERT_FILE": str(cert)}).stdout
        == "hi\n"
    )
    served.run("ls", env=served.remote, status=3)

    config.write_text("")
    os.kill(served.pid, signal.SIGHUP)
    until(lambda: not psutil.Process(served.pid).net_connections("inet"), "the port to close")
