"""Jobs that wait for other jobs, and what is checked before one starts."""

from tests.harness import until


def needing(command, *spans, on="success", **fields):
    needs = [{"first": span[0], "last": span[-1], "on": on} for span in spans]
    return {"command": command, "needs": needs} | fields


def endings(queue):
    return [(job["state"], job["reason"]) for job in queue.drain()]


def test_each_kind_of_need_follows_a_failure_and_its_retry(make_queue):
    queue = make_queue()
    queue.add(
        f"{queue.gate()}; [ -e mended ]",
        needing("true", [0]),
        needing("true", [1]),
        needing("true", [0], on="failure"),
        needing("true", [0], on="any"),
        needing("true", [0], on="start"),
    )
    queue.reaches(6, state="succeeded")
    assert "it waits for job 1 to succeed" in queue.run("why", 2).stdout
    assert [job["reason"] for job in queue.jobs()[1:5]] == ["dependency"] * 4
    queue.open()
    assert endings(queue) == [
        ("failed", "exit"),
        *[("failed", "dependency")] * 2,
        *[("succeeded", "exit")] * 3,
    ]
    assert queue.job(3)["detail"] == "job 2, which it needs, did not succeed"
    queue.open("mended")
    queue.run("retry", 1)
    queue.run("wait", "@1")
    assert [job["attempts"] for job in queue.jobs()] == [2, 1, 1, 1, 1, 1]


def test_a_handler_that_was_not_needed_fails_no_wait(make_queue):
    queue = make_queue()
    queue.add(
        "true", needing("true", [0], on="failure"), needing("true", [1]), needing("true", [1], on="failure")
    )
    queue.run("wait", "@1")
    assert endings(queue)[1:] == [("cancelled", "dependency")] * 3


def test_after_names_jobs_in_the_queue_and_outlasts_a_crash_and_a_prune(make_queue):
    queue = make_queue()
    queue.add("true", "false", hold=True, name="first")
    assert "--after: there is no job 9" in queue.run("add", "--after", 9, "--", "true", status=2).stderr
    queue.run("add", "--after", "@first", "--hold", "--", "true")
    queue.run("add", "--after-any", "1-999", "--after", 1, "--", "true")
    queue.run("add", "--after", 4, "--", "true")
    queue.run("wait", 5, status=1)  # which only a release can move
    queue.kill_daemon()
    queue.run("release", "@first")
    queue.run("wait", "@first", status=1)
    queue.run("prune", "@first")
    queue.run("release", 3)
    assert endings(queue) == [("failed", "dependency"), *[("succeeded", "exit")] * 2]
    assert "job 2, which it needs, cannot run again: it has been pruned" in queue.job(3)["detail"]


def test_a_job_may_need_ten_thousand_and_a_failure_runs_down_a_long_chain(make_queue):
    queue, minimal = make_queue(), {"Prefer": "return=minimal"}
    many = [{"command": "true", "options": {"hold": True}}] * 20_000
    commands = [*many, needing("true", *([n] for n in range(0, 20_000, 2)), on="any")]
    commands += [needing("true", [0, 19_999])] * 10_000
    assert queue.request("POST", "/v1/jobs", {"commands": commands}, minimal).status == 201
    queue.run("cancel", "1-19998")
    queue.reaches(30_001, state="failed", reason="dependency")
    assert "job 19999" in queue.why(20_001)["detail"]
    queue.run("release", 19_999)
    queue.reaches(20_001, state="succeeded")
    *_, last = queue.add("false", *(needing("true", [n]) for n in range(300)))
    queue.reaches(last, state="failed", reason="dependency")


def test_skip_done_keeps_the_needs_of_what_is_left(make_queue):
    queue = make_queue()
    commands = [
        "echo a >> order",
        "[ -e mended ] && sleep 0.3 && echo b >> order",
        needing("echo c >> order", [0, 1]),
    ]
    queue.add(*commands)
    queue.drain()
    queue.open("mended")
    assert queue.add(*commands, skip_done=True) == [4, 5]
    queue.run("wait", "@2")
    assert queue.read("order").split() == ["a", "b", "c"]


def test_needs_that_make_no_sense_are_refused(make_queue):
    queue = make_queue()
    for commands, words in (
        ([needing("true", [0])], "come before this one"),
        (["true", needing("true", [0], on="ready")], "only a service"),
        ([{"command": "true", "service": {"ready": {"kind": "tcp", "port": "x"}}}], "Add that to `ports`"),
    ):
        assert words in queue.request("POST", "/v1/jobs", {"commands": commands}).json["detail"]
    assert queue.jobs() == []


def test_what_a_job_requires_is_checked_at_its_turn_and_before_it_has_a_gpu(make_queue):
    queue = make_queue()
    check = (
        'echo "[$CUDA_VISIBLE_DEVICES]" >> checked; [ -e "$wanted" ] || { echo "missing: $wanted"; exit 1; }'
    )
    queue.add(
        "touch made",
        needing("true", [0], preflight=check, setup=0),
        needing("true", [0], preflight=check, setup=1),
        setups=[{"text": "wanted=made"}, {"text": "wanted=absent"}],
    )
    assert endings(queue) == [*[("succeeded", "exit")] * 2, ("failed", "missing")]
    assert (queue.job(3)["detail"], queue.job(3)["attempts"]) == ("missing: absent", 0)
    assert set(queue.read("checked").split()) == {"[]"}
    assert not list(queue.home.glob("jobs/*/preflight*"))


def test_a_log_is_copied_as_its_owner_would_and_an_alarm_comes_before_the_limit(make_queue):
    queue = make_queue("sim:4x24G")
    warned = "trap 'echo warned; exit' USR1; sleep 300 & wait"
    queue.add(
        {"command": "echo out; echo err >&2", "log_copy": "a $$/${GPUQUEUE_JOB_NAME}-${GPUQUEUE_JOB_ID}.log"},
        {"command": "true", "log_copy": "/dev/null/log"},
        {"command": warned, "alarm": {"signal": 10, "before": 3597}},
        {
            "command": f'STEP=1 bash -c "{warned}"; echo after',
            "alarm": {"signal": 10, "before": 3597, "marker": "STEP"},
        },
        time="1h",
        name="x",
        umask=0o027,
    )
    queue.drain()
    assert queue.read("a $/x-1.log") + "\n" == queue.log(1) == "out\nerr\n"
    assert (queue.work / "a $/x-1.log").stat().st_mode & 0o777 == 0o640
    assert "cannot write its log to /dev/null/log" in queue.reaches(2, reason="launch")["detail"]
    assert (queue.log(3), until(lambda: queue.log(4))) == ("warned\n", "warned\nafter\n")


def test_no_job_starts_early_when_hundreds_are_retried_at_once(make_queue):
    queue = make_queue()
    queue.run("pause", "--gpu", 0, 1)
    queue.add(
        *["true"] * 300,
        *(needing("true", [n], on="any", options={"gpus": 0, "hold": True}) for n in range(300)),
    )
    queue.run("cancel", "1-300")
    queue.run("cancel", "301-600")
    queue.run("add", "--gpus", 0, "--wait", "--", "true")
    queue.run("retry", "@1")
    queue.run("add", "--gpus", 0, "--wait", "--", "true")
    assert {job["attempts"] for job in queue.jobs()[:600]} == {0}


def test_gates_that_keep_being_touched_do_not_keep_a_later_one_waiting(make_queue):
    queue = make_queue()
    sweep = queue.add(*["false"] * 5000, keep_going=True)
    queue.add(*({"command": "true", "options": {"after_any": f"1-{last}"}} for last in sweep[-250:]))
    *_, last = queue.add("true", needing("true", [0]), gpus=0)
    queue.reaches(last, state="succeeded")
    assert queue.job(sweep[-300])["state"] == "queued"
