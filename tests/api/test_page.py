"""The web page, in a real browser."""

import re
import shlex
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import free_port, require
from tests.users.conftest import make_lab  # noqa: F401

HOLD = "python -m gpuqueue.gpus.hold"
MARKUP = "<img src=x onerror=alert(1)></td><script>alert(2)</script>&amp;"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    require(path, "Chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


@pytest.fixture
def queue(make_queue):
    return make_queue()


@pytest.fixture
def visit(browser, cleanup):
    """Opens the page by a fresh link. The test fails on any script error, or any request to elsewhere."""
    faults = []

    def visit(queue, terms=None, **options):
        # Not the usual port, which another test's daemon could take while this one restarts.
        url = queue.api("POST", "/v1/web", {"port": free_port()} | (terms or {}))["url"]
        origin = url.partition("/#")[0]
        page = cleanup.enter_context(browser.new_context(**options)).new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: line.text.startswith("Failed to load") or faults.append(line.text))
        page.on("request", lambda sent: origin in sent.url or faults.append(sent.url))
        page.goto(url)
        expect(page.locator("#link")).to_have_text("Live")
        return page

    yield visit
    assert not faults


def row(page, job):
    return page.locator(f'#jobs tr[data-key="{job}"]')


def printing(text):
    return f"printf {shlex.quote(text)}"


def test_a_link_signs_in_and_a_revoked_one_says_what_to_do(queue, visit):
    queue.add("true", hold=True)
    page = visit(queue, {"read_only": True})
    assert "token" not in page.url
    page.reload()
    expect(page.locator("#me")).to_contain_text("read only")
    expect(row(page, 1)).to_contain_text("held")
    expect(page.get_by_role("button", name=re.compile("Cancel|Add jobs"))).to_have_count(0)

    [token] = queue.api("GET", "/v1/tokens")["tokens"]
    queue.api("DELETE", f"/v1/tokens/{token['id']}")
    expect(page.get_by_text("gpuqueue web")).to_be_visible()
    expect(row(page, 1)).to_be_hidden()
    page.goto(queue.api("POST", "/v1/web")["url"])
    expect(page.get_by_role("button", name="Cancel job 1")).to_be_visible()


def test_it_shows_the_machine_live_and_rides_out_a_restart(queue, visit):
    page = visit(queue)
    expect(page.locator("#jobs")).to_contain_text("No jobs yet")
    script = f"echo before; {HOLD} 5G --until go; echo after"
    queue.add(script, "true", name="sweep", gpu_pool=[0], time=1800)
    card = page.get_by_role("article", name="GPU 0", exact=True)
    expect(card).to_contain_text(re.compile(r"simulated.*5 of 24 GiB.*10% busy.*1 sweep"))
    expect(row(page, 1).locator(".status")).to_contain_text("before")
    expect(row(page, 2)).to_contain_text(re.compile(r"Starts in about \d+ min.*none has room"))
    expect(page).to_have_title("1 running · 1 queued · gpuqueue")

    page.locator("#timeline a").dispatch_event("click")
    expect(page.locator("#job-facts")).to_contain_text("highest 5 GiB")
    expect(card.locator(".area.hue1")).to_have_count(1)
    expect(page.locator("#log")).to_have_text("before")
    queue.kill_daemon()
    expect(page.locator("#link")).to_contain_text("Reconnecting")
    queue.open()
    queue.start()
    expect(page.locator("#log")).to_have_text("beforeafter")
    expect(page.locator("#job-title")).to_contain_text("succeeded")
    expect(row(page, 2)).to_contain_text("succeeded")


def test_markup_stays_text_and_output_is_drawn_as_a_terminal_would(queue, visit):
    first = r"\033[?25louter 0%%\ninner 10%%\rinner 99%%\033[A\router 50%%\033[K\n\n\033]0;title\007\377\n\033[1;3"
    rest = r"1mred\033[0m \033[38;2;1;2;3mexact\033[m\n"
    command = f"echo {shlex.quote(MARKUP)}; {printing(first)}; {queue.gate()}; {printing(rest)}"
    queue.add(
        f"{command}; {queue.gate('flood')}; seq 20000; head -c 5000 /dev/zero | tr '\\0' x", name=MARKUP
    )
    page = visit(queue)
    for place in ("#cards", "#jobs"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    row(page, 1).get_by_role("link").click()
    expect(page.locator("#job-title")).to_contain_text(MARKUP)
    lines = page.locator("#log > div > div")
    expect(lines).to_have_text([MARKUP, "outer 50%", "inner 99%", "\ufffd", ""])
    queue.open()
    expect(lines.nth(4)).to_have_text("red exact")
    expect(lines.get_by_text("red")).to_have_css("color", "rgb(244, 117, 112)")
    expect(lines.get_by_text("exact")).to_have_css("color", "rgb(1, 2, 3)")
    expect(page.locator("main img, dialog img, body script")).to_have_count(0)

    queue.open("flood")
    expect(lines.filter(has_text="x" * 1000)).to_have_count(5)
    expect(lines).to_have_count(3000)
    expect(lines.last).to_be_in_viewport()
    expect(page.locator("#log p")).to_contain_text("Earlier output is not shown")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.path().read_bytes() == queue.request("GET", "/v1/jobs/1/log").content


def test_jobs_are_added_and_steered_by_keyboard_alone(queue, visit):
    page = visit(queue)
    keys = page.keyboard
    expect(page.get_by_role("button", name="Add jobs")).to_be_visible()
    keys.press("a")
    keys.insert_text("for f in *; do python a.py $f; done")
    expect(page.locator("#preview")).to_contain_text("gpuqueue add")
    keys.press("Control+a")
    keys.insert_text("# two\nenv A=1 \\\n  sleep 600  # gpuqueue: --hold\nsleep 601  # gpuqueue: --hold")
    expect(page.locator("#preview li")).to_contain_text(["sleep 600", "sleep 601"])
    assert queue.jobs() == []
    keys.press("Control+Enter")
    expect(row(page, 2)).to_contain_text("held")
    expect(page.locator("#paste")).to_be_hidden()

    for key in ("j", "j", "k", "Enter"):
        keys.press(key)
    expect(page.locator("#job-facts")).to_contain_text("sleep 600")
    keys.press("Escape")
    expect(row(page, 1).get_by_role("link")).to_be_focused()
    queue.api("POST", "/v1/gpus/pause")
    for key in ("Tab", "Tab", "Enter"):
        keys.press(key)
    expect(page.get_by_role("button", name="Hold job 1")).to_be_focused()
    keys.press("Enter")
    expect(page.get_by_role("button", name="Release job 1")).to_be_focused()
    keys.press("Tab")
    keys.press("Enter")
    queue.reaches(1, state="cancelled")
    queue.api("POST", "/v1/gpus/resume")
    page.get_by_role("button", name="Retry job 1").press("Enter")
    expect(row(page, 1)).to_contain_text("running")
    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Cancel job 1").press("Enter")
    queue.reaches(1, state="cancelled", attempts=1)

    keys.press("/")
    keys.type("601")
    expect(page.locator("#jobs a")).to_have_text(["2 list"])


def test_it_fits_a_phone_and_follows_dark_mode(queue, visit):
    queue.add(f"{queue.gate()} # {'long' * 200}", "true", "true", name="name" * 50, gpu_pool=[0])
    page = visit(queue, viewport={"width": 360, "height": 740}, has_touch=True, color_scheme="dark")
    button = page.get_by_role("button", name="Cancel job 3")
    button.scroll_into_view_if_needed()
    expect(button).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    row(page, 1).get_by_role("link").tap()
    expect(page.get_by_role("button", name="Close")).to_be_in_viewport(ratio=1)
    assert page.locator("#job").evaluate("job => job.scrollWidth") <= 360

    def lightness():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    assert lightness() < 50
    page.emulate_media(color_scheme="light")
    assert lightness() > 200


@pytest.mark.slow
def test_a_hundred_thousand_jobs_are_paged_and_searched_by_the_daemon(queue, visit):
    page = visit(queue)
    body = {"commands": [f"train --seed {n}." for n in range(1, 100_001)], "cwd": "/", "hold": True}
    queue.request("POST", "/v1/jobs", body, {"Prefer": "return=minimal"})
    page.get_by_role("button", name="Held 100,000").click()
    expect(page.locator("#jobs tr")).to_have_count(50)
    page.get_by_role("button", name="Next").click()
    expect(page.locator("#jobs a").first).to_have_text("51 batch")
    page.get_by_role("searchbox").fill("seed 99999.")
    expect(page.locator("#jobs a")).to_have_text(["99999 batch"])

    page.get_by_role("button", name="Show batch 1").click()
    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Cancel batch 1").click()
    expect(page.locator("#toast")).to_have_text("Cancelled: 100,000 jobs.")
    expect(page.locator("#jobs")).to_contain_text("No job matches")


def test_another_users_job_is_shown_without_its_command_output_or_buttons(make_lab, visit):  # noqa: F811
    lab = make_lab()
    lab.ada.add(f"echo hush; {HOLD} 2G", name="theirs")
    page = visit(lab.bob)
    page.get_by_role("button", name="Add jobs").click()
    page.get_by_label("Commands").fill("id -un > ~/me")
    page.get_by_role("button", name="Add 1 job").click()
    expect(row(page, 2)).to_contain_text(re.compile("succeeded.*bob"))
    assert lab.bob.read("../me") == "bob"

    page.get_by_label("User", exact=True).select_option("ada")
    expect(page.locator("#jobs a")).to_have_text(["1 theirs"])
    page.locator("#jobs a").click()
    expect(page.locator("#log")).to_contain_text("Only ada or an administrator")
    expect(page.locator("[data-action]")).to_have_count(0)
    assert "hush" not in page.content()


def test_only_the_pages_own_files_are_served_and_under_a_strict_policy(queue):
    page = queue.request("GET", "/")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert queue.request("GET", "/", headers={"If-None-Match": page.headers["etag"]}).status == 304
    assert {queue.request("GET", f"/static/{name}").status for name in ("../page.py", "..%2Fpage.py")} == {
        404
    }
