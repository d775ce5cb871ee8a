"""One job: its words, its attempts and its output."""

import re

from playwright.sync_api import expect

from tests.api.page.parts import HOLD, button, fact, log_lines, printing, row
from tests.harness import until


def test_the_output_is_followed_until_the_user_scrolls(queue, visit):
    steps = [f"{queue.gate(name)}; echo {name}" for name in ("unseen", "last")]
    queue.add(
        f"seq 60; printf 'bar 1%%'; {queue.gate()}; {HOLD} 2G --until on; echo; seq 40; {'; '.join(steps)}"
    )
    page = visit(queue, at="job=1")
    lines = log_lines(page)
    expect(lines.get_by_text("bar 1%")).to_be_in_viewport(ratio=1)
    height = page.locator("#log").bounding_box()["height"]
    queue.open()
    expect(page.locator("#attempt-facts .chart")).to_be_visible()
    assert page.locator("#log").bounding_box()["height"] < height
    expect(lines.get_by_text("bar 1%")).to_be_in_viewport(ratio=1)
    queue.open("on")
    expect(lines.nth(100)).to_be_in_viewport(ratio=1)

    page.locator("#log").hover()
    page.mouse.wheel(0, -5000)
    expect(lines.first).to_be_in_viewport()
    queue.open("unseen")
    expect(lines.get_by_text("unseen")).to_have_count(1)
    expect(lines.first).to_be_in_viewport()
    page.mouse.wheel(0, 5000)
    expect(lines.last).to_be_in_viewport(ratio=1)
    queue.open("last")
    expect(lines.get_by_text("last")).to_be_in_viewport(ratio=1)


def test_a_failure_in_a_redirected_job_is_shown_and_an_empty_log_is_no_error(queue, visit):
    (queue.work / "x.py").write_text("import time; time.sleep(0.3); raise KeyError('lr')")
    queue.add("python x.py > train.log 2>&1", queue.gate())
    page = visit(queue)
    refused = []
    page.on("response", lambda answer: answer.ok or refused.append(answer.url))
    expect(row(page, 1).locator(".status")).to_have_text("failed (exit 1)KeyError: 'lr'")
    row(page, 1).locator("a.job").click()
    expect(page.locator("#log")).to_contain_text(re.compile("wrote to a file.*Traceback.*KeyError: 'lr'"))
    page.goto("/#job=2")
    expect(page.locator("#log")).to_contain_text("Its log is empty")
    assert not refused


def test_an_earlier_attempt_is_shown_with_its_own_figures(queue, visit):
    queue.add(
        f"if [ -e go ]; then echo second; {HOLD} 1G; fi; echo first; {HOLD} 3G --until go; exit 3", retries=1
    )
    until(lambda: queue.api("GET", "/v1/jobs/1/memory")["samples"])
    queue.open()
    queue.reaches(1, attempts=2, peak_gpu_mem=1 << 30)
    page = visit(queue, at="job=1", timezone_id="UTC")
    expect(page.locator("#log")).to_have_text("second")
    expect(fact(page, "Outcome")).to_have_count(0)
    page.get_by_label("Attempt").select_option("1")
    first = queue.api("GET", "/v1/attempts")["attempts"][0]
    expect(page.locator("#log")).to_have_text("first")
    expect(fact(page, "Outcome")).to_have_text("exit 3")
    expect(fact(page, "Started")).to_contain_text(first["started_at"][11:19])
    expect(fact(page, "Ended")).to_contain_text(first["finished_at"][11:19])
    expect(page.locator("#attempt-facts")).to_contain_text(re.compile("Peak memory3 GiB.*peak 3 GiB"))
    with page.expect_download() as download:
        button(page, "Download").click()
    assert download.value.path().read_text() == "first\n"


def test_states_are_worded_as_the_commands_word_them(queue, visit):
    service = {"command": "sleep 300", "service": {"ready": {"kind": "command", "target": "[ -e go ]"}}}
    queue.add(service, {"command": "sleep 300", "needs": [{"first": 0, "last": 0, "on": "ready"}]})
    page = visit(queue)
    for words in (["running (starting)", "queued (dependency)"], ["running (ready)", "running"]):
        expect(page.locator("#jobs .badge")).to_have_text(words)
        assert [re.split("  +", line)[2] for line in queue.run("ls").stdout.splitlines()[1:3]] == words
        queue.open()


CONTRASTS = """spans => spans.map((span) => {
    const light = (colour) => colour.match(/\\d+/g).map((part) => (part / 255) ** 2.2)
        .reduce((sum, part, place) => sum + part * [0.2126, 0.7152, 0.0722][place], 0.05);
    const { color, backgroundColor } = getComputedStyle(span);
    return Math.max(light(color) / light(backgroundColor), light(backgroundColor) / light(color));
})"""


def test_text_on_a_background_is_readable_and_progress_bars_push_no_line_out(queue, visit):
    codes = [f"{ink};{paper}" for ink in (0, 30, 31, 37, 97) for paper in (*range(40, 48), 107, "48;5;226")]
    colours = "".join(f"\\033[{code}mx\\033[0m" for code in codes)
    (queue.work / "bar").write_text("".join(f"\r{n} {'#' * 80}" for n in range(50_000)))
    (queue.work / "wide").write_text("".join(f"\r{n} {'#' * 1500}" for n in range(100)))
    queue.add(
        f"{printing(colours)}; echo; cat bar; echo; echo between; {queue.gate()}; cat wide; echo; echo end"
    )
    until(lambda: queue.log(1).endswith("between\n"))
    page = visit(queue, at="job=1")
    lines = log_lines(page)
    expect(lines).to_have_text(["x" * len(codes), re.compile("^49999 #"), "between", ""])
    assert min(lines.locator("span").evaluate_all(CONTRASTS)) > 4.3
    queue.open()
    expect(lines.get_by_text("end")).to_be_visible()
    expect(lines).to_have_text([*[re.compile(".")] * 3, re.compile("^99 #"), re.compile("^#+$"), "end", ""])
