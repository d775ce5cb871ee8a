"""With many tabs, and with a daemon that hangs or stops, the page says only what is so."""

import os
import re
import signal

import pytest
from playwright.sync_api import expect

from tests.api.page.parts import HOLD, answer_questions, button, fact, row
from tests.harness import until


def set_hidden(page, hidden):
    """A browser without a screen hides no tab by itself."""
    script = """hidden => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(script, hidden)


@pytest.mark.timeout(480)  # twenty browser processes start slowly on a busy machine
def test_twenty_tabs_follow_their_jobs_and_a_cancel_goes_through(queue, visit):
    gate = "until [ -e go ]; do sleep 0.5; done"  # the usual one takes much CPU over so long a time
    queue.add(*[f"echo before; {gate}; echo after; sleep 300"] * 3, gpu_mem="4G")
    pages = [visit(queue, at="job=1", viewport={"width": 500, "height": 500})]
    for number in range(1, 20):
        expect(pages[-1].locator("#log")).to_have_text("before")
        set_hidden(pages[-1], number < 18)  # the last three stay in sight, as windows of their own
        pages.append(pages[0].context.new_page())
        pages[-1].goto(f"/#job={number % 3 + 1}")
    queue.open()
    until(lambda: "after" in queue.log(2))
    answer_questions(pages[-1], yes=True)
    button(pages[-1].locator("#job"), "Cancel job 2").click()
    until(lambda: queue.states() == ["running", "cancelled", "running"])
    for number, page in reversed(list(enumerate(pages))):
        set_hidden(page, False)
        expect(page.locator("#job-title .badge")).to_have_text("cancelled" if number % 3 == 1 else "running")
        expect(page.locator("#log")).to_contain_text("beforeafter")
        expect(page.locator("#link")).to_have_text("Live")
        set_hidden(page, True)


def test_a_tab_out_of_sight_keeps_its_title_true_and_catches_up_when_it_is_shown(queue, visit):
    queue.add(f"echo before; {queue.gate()}; echo after")
    page = visit(queue, at="job=1")
    expect(page.locator("#log")).to_have_text("before")
    set_hidden(page, True)
    queue.open()
    queue.drain()
    set_hidden(page, True)  # which saves waiting for its next look
    expect(page).to_have_title("gpuqueue")
    set_hidden(page, False)
    expect(page.locator("#log")).to_have_text("beforeafter")
    expect(row(page, 1)).to_contain_text("succeeded")


def test_what_a_command_changes_shows_even_when_nothing_runs(queue, visit):
    queue.add("false")
    queue.add("true", hold=True)
    page = visit(queue)
    expect(row(page, 1)).to_contain_text("failed")
    queue.run("edit", 2, "--name", "renamed")
    expect(row(page, 2)).to_contain_text("renamed")
    queue.api("POST", "/v1/selection/prune?select=1", {"older_than": 0})
    expect(row(page, 1)).to_have_count(0)


def test_a_request_to_a_hung_daemon_says_so_and_is_not_carried_out_late(queue, visit):
    queue.add("true", hold=True)
    page, daemon = visit(queue), queue.pid
    expect(button(page, "Cancel job 1")).to_be_visible()
    os.kill(daemon, signal.SIGSTOP)
    with page.expect_request("**/cancel?*") as sent:
        button(page, "Cancel job 1").click()
    expect(page.locator("#toast")).to_contain_text("The daemon did not answer")
    expect(page.locator("#link")).to_have_text("Reconnecting…")
    os.kill(daemon, signal.SIGCONT)
    expect(page.locator("#link")).to_have_text("Live")
    # The same request again, since nobody hears the answer to one that the browser has given up on.
    assert page.request.fetch(sent.value).status == 408
    assert queue.states() == ["held"]


def test_the_page_is_not_live_while_a_part_of_it_fails_to_load(queue, visit):
    page = visit(queue)
    page.route(
        "**/v1/page/rows?*", lambda route: route.fulfill(status=507, json={"detail": "the disk is full."})
    )
    queue.add("true", hold=True)
    expect(page.locator("#link")).to_have_text("Out of date")
    expect(page.get_by_role("alert")).to_contain_text("The disk is full.")
    page.unroute_all()
    expect(row(page, 1)).to_contain_text("held")
    expect(page.locator("#link")).to_have_text("Live")


def test_every_view_says_that_the_daemon_has_stopped_and_recovers(queue, visit):
    queue.add(f"echo before; {queue.gate()}; echo after", "true", max_workers=1)
    job = visit(queue, at="job=1")
    batch, form = job.context.new_page(), job.context.new_page()
    batch.goto("/#batch=1")
    form.goto("/")
    button(form, "Add jobs").click()
    expect(job.locator("#log")).to_have_text("before")
    expect(batch.locator("#batch")).to_contain_text("0 of 2 ended")

    queue.run("daemon", "stop")
    form.get_by_label("Commands").fill("echo typed meanwhile")
    for page in (job, batch, form):
        expect(page.locator("dialog[open]")).to_contain_text(
            "The daemon does not answer. This is how things stood at"
        )
    expect(job.locator("#job-title .badge")).to_have_text("was running")
    expect(job).to_have_title("Reconnecting… · gpuqueue")
    queue.open()
    queue.start()
    expect(job.locator("#log")).to_have_text("beforeafter")
    expect(job.locator("#job-title .badge")).to_have_text("succeeded")
    expect(batch.locator("#batch")).to_contain_text("2 of 2 ended")
    button(form, "Add 1 job").click()
    expect(form.locator("#paste")).to_be_hidden()
    queue.reaches(3, command="echo typed meanwhile")
    for page in (job, batch, form):
        expect(page.locator(".stale p")).to_have_count(0)


def test_after_a_restart_the_peak_is_true_and_what_was_not_measured_is_a_gap(queue, visit):
    queue.add(f"{HOLD} 15G --until go; {HOLD} 2G --until end", gpu_pool=[0])
    queue.reaches(1, peak_gpu_mem=15 << 30)
    page = visit(queue, at="job=1")
    queue.open()
    until(lambda: queue.gpus()[0]["memory_used"] == 2 << 30)
    # A shorter gap is not drawn.
    expect(fact(page, "Time")).to_have_text(re.compile(r"^(?![0-4](\.\d)?s)"))
    queue.run("daemon", "stop")
    queue.start()
    until(lambda: queue.api("GET", "/v1/jobs/1/memory")["samples"])
    assert {each["memory"] for each in queue.api("GET", "/v1/jobs/1/memory")["samples"]} == {2 << 30}
    expect(page.locator("#attempt-facts .gap").first).to_have_text("not measured")
    expect(page.locator("#attempt-facts")).to_contain_text("peak 15 GiB")
    expect(fact(page, "Peak memory")).to_have_text("15 GiB")
    expect(page.locator("#cards .gap").first).to_have_text("not measured")
