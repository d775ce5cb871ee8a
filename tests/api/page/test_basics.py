"""The page as a whole: live, safe from markup, fit for a phone, and served under a strict policy."""

import re
import shlex

from playwright.sync_api import expect

from tests.api.page.parts import HOLD, PHONE, log_lines, printing, row

MARKUP = "<img src=x onerror=alert(1)></td><script>alert(2)</script>&amp;"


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
    expect(page.locator("#attempt-facts")).to_contain_text("peak 5 GiB")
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
    row(page, 1).locator("a.job").click()
    expect(page.locator("#job-title")).to_contain_text(MARKUP)
    lines = log_lines(page)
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


def test_it_fits_a_phone_and_follows_dark_mode(queue, visit):
    queue.add(f"{queue.gate()} # {'long' * 200}", "true", "true", name="name" * 50, gpu_pool=[0])
    page = visit(queue, color_scheme="dark", **PHONE)
    button = page.get_by_role("button", name="Cancel job 3")
    button.scroll_into_view_if_needed()
    expect(button).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    row(page, 1).locator("a.job").tap()
    expect(page.get_by_role("button", name="Close")).to_be_in_viewport(ratio=1)
    expect(page.locator("#job-facts")).to_contain_text("longlong")
    assert page.locator("#job").evaluate("job => job.scrollWidth") <= 360

    def lightness():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    assert lightness() < 50
    page.emulate_media(color_scheme="light")
    assert lightness() > 200


def test_only_the_pages_own_files_are_served_and_under_a_strict_policy(queue):
    page = queue.request("GET", "/")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert queue.request("GET", "/", headers={"If-None-Match": page.headers["etag"]}).status == 304
    assert {queue.request("GET", f"/static/{name}").status for name in ("../page.py", "..%2Fpage.py")} == {
        404
    }
