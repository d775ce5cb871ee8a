"""`/v1/events`, and following logs."""

import json
import sqlite3
from contextlib import ExitStack, closing

import pytest

from tests.api.streams import Events, Stream
from tests.harness import until


@pytest.fixture
def queue(make_queue):
    return make_queue()


def add_held(queue, count, **options):
    body = {"commands": ["true"] * count, "cwd": "/", "hold": True} | options
    return queue.request("POST", "/v1/jobs", body, {"Prefer": "return=minimal"}).json["batch"]


def test_a_jobs_life_is_told_in_order_and_without_its_secrets(queue):
    with Events(queue) as events:
        queue.add("echo hush; exit 3", name="trial", env={"TOKEN": "hush"})
        told = events.through(state="failed")
        queue.api("PATCH", "/v1/jobs/1", {"priority": 2})
        queue.api("POST", "/v1/selection/prune", {"older_than": 0})
        told += events.through(change="pruned")
    added, started, ended, edited, _ = (each.data for each in told)
    assert [each.name for each in (events.opening, *told)] == ["hello", "jobs", "job", "job", "jobs", "jobs"]
    assert {"change": "added", "first": 1, "last": 1, "batch": 1, "name": "trial"}.items() <= added.items()
    assert {"id": 1, "state": "running", "previous": "queued", "attempt": 1}.items() <= started.items()
    assert {"reason": "exit", "exit_code": 3, "attempt": 1, "name": "trial"}.items() <= ended.items()
    assert edited["change"] == "edited"
    assert "hush" not in repr(told)
    assert str(queue.work) not in repr(told)


def test_resuming_after_a_kill_leaves_no_gap_and_repeats_nothing(queue):
    with Events(queue) as events:
        queue.add(queue.gate(), "true", "true", gpu_pool=[0])
        seen = events.through(id=1, state="running")
    queue.api("POST", "/v1/jobs/2/cancel")
    queue.kill_daemon()
    queue.open()
    queue.start().drain()
    with Events(queue, after=seen[-1].id) as resumed, Events(queue, after=events.opening.id) as whole:
        rest = resumed.through(id=3, state="succeeded")
        assert resumed.opening == ("hello", {}, seen[-1].id)
        assert whole.through(id=3, state="succeeded") == seen + rest
    assert [(each.data["id"], each.data["state"]) for each in rest] == [
        (2, "cancelled"),
        (1, "succeeded"),
        (3, "running"),
        (3, "succeeded"),
    ]


def test_an_id_that_this_queue_never_gave_means_starting_afresh(queue, make_queue):
    with Events(make_queue()) as other:
        foreign = other.opening.id
    for unknown in (foreign, "7", "9" * 30, "x"):
        with Events(queue, after=unknown) as events:
            assert events.opening.name == "reset"
            batch = add_held(queue, 1)
            assert events.next().data["batch"] == batch


def test_a_selection_leaves_out_other_jobs(queue):
    queue.add("true", "true", hold=True)
    add_held(queue, 1)
    with Events(queue, "select=2&select=@2") as events:
        queue.api("POST", "/v1/selection/cancel?select=1-3")
        assert [each.data["id"] for each in events.through(id=3)] == [2, 3]


def test_cards_come_on_request_and_again_when_they_change(queue):
    with Events(queue, "gpus=true") as events:
        first = events.next()
        queue.api("POST", "/v1/gpus/pause")
        assert [gpu["state"] for gpu in events.through(paused=True)[-1].data["gpus"]] == ["paused"] * 2
    assert (first.name, first.id, len(first.data["gpus"])) == ("gpus", None, 2)


@pytest.mark.slow
def test_a_reader_that_stalls_holds_nobody_up_and_is_told_what_it_lost(queue):
    with Events(queue) as stalled, Events(queue) as brisk:
        queue.api("POST", "/v1/gpus/pause")
        # Far more than a socket holds: every other job changes, so each has an event of its own.
        add_held(queue, 2000, name="n" * 4000)
        queue.api("POST", f"/v1/selection/cancel?select={','.join(map(str, range(2, 2001, 2)))}")
        assert len(brisk.through(id=2000)) == 1001
        batch = add_held(queue, 100_000)
        assert {"first": 2001, "last": 102_000}.items() <= brisk.next().data.items()
        queue.api("POST", f"/v1/selection/cancel?select=@{batch}")
        assert len(brisk.through(last=102_000, state="cancelled")) <= 101
        queue.api("POST", f"/v1/selection/retry?select=@{batch}")
        queue.api("POST", "/v1/selection/hold?select=2001-5000")

        while (message := stalled.next()).name != "reset":
            assert message.data["batch"] == 1 or message.data["change"] == "added"
        add_held(queue, 1)
        assert stalled.next().data["first"] == 102_001
    with Events(queue, after=stalled.opening.id) as late:
        assert late.opening.name == "reset"
    with closing(sqlite3.connect(f"file:{queue.home}/queue.db?mode=ro", uri=True)) as db:
        assert db.execute("SELECT count(*) FROM events").fetchone()[0] <= 201_000


def test_streams_end_when_the_daemon_stops(queue):
    queue.add("true", hold=True)
    with Events(queue) as events, Stream(queue, "/v1/jobs/1/log?follow=true") as log:
        queue.api("POST", "/v1/daemon/stop")
        assert b"event:" not in events.response.read()
        assert log.response.read() == b""


def test_every_follower_of_a_log_gets_all_of_it(queue):
    queue.add(f"echo first; {queue.gate()}; seq 100000; echo last", hold=True)
    with ExitStack() as stack:
        followers = [stack.enter_context(Stream(queue, "/v1/jobs/1/log?follow=true")) for _ in range(20)]
        queue.api("POST", "/v1/jobs/1/release")
        assert {each.response.readline() for each in followers} == {b"first\n"}
        queue.open()
        rests = {each.response.read().decode() for each in followers}
    assert rests == {queue.log(1).removeprefix("first\n")}


def test_a_log_resumes_at_the_very_byte_after_a_kill(queue):
    queue.add(f"seq 3; {queue.gate()}; seq 4 6")
    until(lambda: queue.log(1).endswith("3\n"))
    with Stream(queue, "/v1/jobs/1/log?follow=true&resumable=true&lines=2") as log:
        offset = int(log.response.headers["Gpuqueue-Start"]) + len(got := log.response.read(3))
    queue.kill_daemon()
    queue.open()
    rest = queue.start().request(
        "GET", f"/v1/jobs/1/log?follow=true&resumable=true&attempt=1&offset={offset}"
    )
    assert got + rest.content == b"2\n3\n4\n5\n6\n"


def test_a_resumable_log_stops_at_a_cut_so_that_offsets_stay_true(make_queue):
    queue = make_queue(config='log_cap = "1M"')
    queue.add("seq 400000")
    queue.drain()
    written = "".join(f"{number}\n" for number in range(1, 400_001)).encode()
    offset, starts = 0, []
    while (
        reply := queue.request("GET", f"/v1/jobs/1/log?follow=true&resumable=true&offset={offset}")
    ).content:
        starts.append(start := int(reply.headers["gpuqueue-start"]))
        offset = start + len(reply.content)
        assert reply.content == written[start:offset]
    assert (len(starts), offset, json.loads(reply.headers["gpuqueue-ended"])) == (2, len(written), True)
