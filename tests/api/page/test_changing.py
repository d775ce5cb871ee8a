"""The buttons change the jobs that they name, and no others."""

import re

from playwright.sync_api import expect

from tests.api.page.parts import HOLD, answer_questions, button, expect_jobs, fact, row
from tests.harness import until


def test_a_double_click_cancels_one_job(queue, visit):
    queue.add("true", "true", "true", "true", hold=True)
    page = visit(queue, at="tab=waiting", viewport={"width": 1280, "height": 1200})
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    button(page, "Cancel job 1").hover()
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        expect_jobs(page, 2, 3, 4)
        expect(page.locator("button:hover")).to_have_accessible_name("Cancel job 2")
    button(page, "Cancel job 4").click()
    expect_jobs(page, 2, 3)
    assert (len(sent), queue.states()) == (2, ["cancelled", "held", "held", "cancelled"])


def test_the_cancel_of_a_job_that_has_started_meanwhile_asks_first(queue, visit):
    queue.add(queue.gate(), queue.gate(), hold=True)
    page = visit(queue)

    def start_it_first(route):
        job = int(re.search(r"select=(\d+)", route.request.url)[1])
        queue.api("POST", f"/v1/jobs/{job}/release")
        queue.reaches(job, state="running")
        route.continue_()

    page.route("**/cancel?*", start_it_first)
    for job, answer in ((1, "dismiss"), (2, "accept")):
        with page.expect_event("dialog") as question:
            button(page, f"Cancel job {job}").press("Enter")
        assert question.value.message == f"Cancel job {job}? It is running, and will be stopped."
        getattr(question.value, answer)()
    expect(page.locator("#toast")).to_contain_text("Cancelled: job 2")
    queue.reaches(2, state="cancelled")
    assert queue.job(1)["state"] == "running"


def test_a_bulk_action_names_the_jobs_that_it_takes(queue, visit):
    queue.add("[ -e go ]", "[ -e go ]", "true", "true", "true", name="sweep", hold=True)
    queue.api("POST", "/v1/selection/release?select=1-2")
    queue.api("POST", "/v1/jobs/3/cancel")
    until(lambda: queue.states()[:2] == ["failed"] * 2)
    queue.open()
    page = visit(queue, at="q=@sweep")
    offered = page.locator("#bulk button")
    expect(offered).to_have_text(
        ["Release 2 held", "Retry 2 failed", "Retry 1 cancelled", "Cancel 2 waiting"]
    )
    button(page, "Failed").click()
    expect(offered).to_have_text(["Retry 2 failed"])
    offered.click()
    until(lambda: queue.states() == ["succeeded", "succeeded", "cancelled", "held", "held"])

    page.locator("#bulk a").click()
    asked = answer_questions(page, yes=True)
    button(page.locator("#batch"), "Cancel 2 waiting").click()
    expect(page.locator("#toast")).to_have_text("Cancelled: 2 jobs.")
    assert asked == ["Cancel the 2 waiting jobs of batch 1?"]


def test_waiting_jobs_are_listed_in_turn_explained_and_moved_to_the_front(make_queue, visit):
    queue = make_queue("sim:1x24G")
    queue.add(f"{HOLD} 1G --until go", "true", "true")
    queue.add("sleep 300", priority=2)
    page = visit(queue, at="tab=waiting")
    expect_jobs(page, 4, 2, 3)
    page.goto("/#tab=waiting&job=3")
    advice = until(lambda: queue.why(3)["advice"]).replace("`", "")
    expect(page.locator(".verdicts li")).to_have_text(
        ["GPU 0 in use by job 1", advice, "It comes after 2 queued jobs of the same user."]
    )
    button(page.locator("#job"), "Move to front job 3").click()
    expect_jobs(page, 3, 4, 2)
    queue.open()
    queue.reaches(4, state="running")
    assert queue.states() == ["succeeded", "queued", "succeeded", "running"]


def test_a_waiting_job_is_started_now_after_a_question(make_queue, visit):
    queue = make_queue("sim:1x24G")
    queue.add(f"exec {HOLD} 2G", "true")
    queue.reaches(1, peak_gpu_mem=2 << 30)
    page = visit(queue, at="job=2")
    asked = answer_questions(page, yes=True)
    button(page, "Start now job 2").click()
    expect(page.locator("#job-title .badge")).to_have_text("succeeded")
    assert "suspend some of them" in asked[0]
    queue.reaches(1, state="running", reason=None, attempts=1)


def test_a_job_is_edited_suspended_and_requeued_in_its_view(queue, visit):
    queue.add(f"exec {HOLD} 2G", gpu_mem=5_000_000_001)
    queue.reaches(1, peak_gpu_mem=2 << 30)
    page = visit(queue, at="job=1")
    view, form = page.locator("#job"), page.locator("#edit")
    button(view, "Edit").click()
    form.get_by_label("Time limit").fill("soon")
    page.keyboard.press("Enter")
    expect(form.locator("#edit-refusal")).to_contain_text("Time limit: 'soon' is not a time")
    form.get_by_label("Time limit").fill("90m")
    form.get_by_label("Priority").fill("-3")
    button(form, "Save").click()
    expect(fact(page, "Time limit")).to_have_text("1h30m")
    assert {"time": 5400, "priority": -3, "gpu_mem": 5_000_000_001}.items() <= queue.job(1).items()
    button(view, "Edit").click()
    form.get_by_label("Time limit").clear()
    button(form, "Save").click()
    queue.reaches(1, time=None)

    button(view, "Suspend job 1").press("Enter")
    expect(page.locator("#job-title .badge")).to_have_text("running (suspended)")
    expect(button(view, "Resume job 1")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#job-title .badge")).to_have_text("running")
    asked = answer_questions(page, yes=True)
    button(view, "Requeue job 1").click()
    expect(page.get_by_label("Attempt")).to_have_value("2")
    assert asked == ["Requeue job 1? It is running, and will be stopped."]


def test_jobs_are_added_and_steered_by_keyboard_alone(queue, visit):
    page = visit(queue, at="tab=waiting")
    keys = page.keyboard
    queue.api("POST", "/v1/gpus/pause")
    keys.press("a")
    keys.insert_text("# three\nenv A=1 \\\n  sleep 600  # gpuqueue: --hold\nenv sleep 601\nenv sleep 602")
    expect(page.locator("#preview li")).to_contain_text(["sleep 600", "sleep 601", "sleep 602"])
    assert queue.jobs() == []
    keys.press("Control+Enter")
    expect_jobs(page, 2, 3, 1)
    expect(page.locator("#paste")).to_be_hidden()

    def link(job):
        return row(page, job).locator("a.job")

    for key in ("j", "j", "j", "j", "k", "j", "Enter"):
        keys.press(key)
    expect(page.locator("#job-facts")).to_contain_text("sleep 600")
    keys.press("Escape")
    expect(link(1)).to_be_focused()
    for key in ("Tab", "Tab", "Enter"):
        keys.press(key)
    expect_jobs(page, 1, 2, 3)
    expect(button(page, "Hold job 1")).to_be_focused()
    for key in ("j", "Tab", "Tab", "Tab", "Tab", "Enter"):
        keys.press(key)
    expect_jobs(page, 1, 3)
    expect(link(3)).to_be_focused()
    assert queue.states() == ["queued", "cancelled", "queued"]

    for way_out in ("Escape", "Enter", "ArrowDown"):
        keys.press("/")
        keys.press("Control+a")
        keys.type("602")
        expect_jobs(page, 3)
        keys.press(way_out)
        expect(link(3)).to_be_focused()
