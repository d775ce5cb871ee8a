"""Links, tokens and tabs, and what one user sees of another."""

import re

from playwright.sync_api import expect

from tests.api.page.parts import HOLD, PHONE, button, expect_jobs, row


def link(queue, **terms):
    return queue.api("POST", "/v1/web", terms)["url"]


def revoke_newest(queue):
    queue.api("DELETE", f"/v1/tokens/{queue.api('GET', '/v1/tokens')['tokens'][-1]['id']}")


def tab(page, url):
    opened = page.context.new_page()
    opened.goto(url)
    return opened


def test_a_link_signs_in_and_a_revoked_one_says_what_to_do(queue, visit):
    queue.add("true", hold=True)
    page = visit(queue, {"read_only": True})
    assert "token" not in page.url
    page.reload()
    expect(page.locator("#me")).to_contain_text("read only")
    expect(row(page, 1)).to_contain_text("held")
    expect(page.get_by_role("button", name=re.compile("Cancel|Add jobs"))).to_have_count(0)

    revoke_newest(queue)
    expect(page.locator("#signed-out")).to_contain_text(
        re.compile("expired or has been revoked.*gpuqueue web", re.S)
    )
    expect(row(page, 1)).to_have_count(0)
    page.goto(link(queue))
    expect(button(page, "Cancel job 1")).to_be_visible()


def test_a_revoked_or_read_only_link_in_another_tab_leaves_a_good_sign_in_alone(queue, visit):
    queue.add("true", hold=True)
    first = visit(queue)
    revoked = link(queue)
    revoke_newest(queue)
    second = tab(first, revoked)
    expect(second.locator("#toast")).to_contain_text("That link has expired or has been revoked")
    expect(button(second, "Cancel job 1")).to_be_visible()

    wall = tab(first, link(queue, read_only=True))
    expect(wall.locator("#me")).to_contain_text("read only")
    second.close()
    second = tab(first, "/")
    expect(button(second, "Cancel job 1")).to_be_visible()
    revoke_newest(queue)
    expect(wall.locator("#cause")).to_contain_text("revoked")
    button(first, "Cancel job 1").click()
    queue.reaches(1, state="cancelled")

    button(first, "Sign out").click()
    for page in (first, second):
        expect(page.locator("#cause")).to_contain_text("You have signed out")
    first.goto(revoked)
    expect(first.locator("#cause")).to_contain_text("That link has expired")
    second.reload()
    expect(second.locator("#link")).to_have_text("Signed out")


def test_nobody_sees_anothers_command_log_or_results(make_lab, visit):
    lab = make_lab()
    ran = [f"echo hush loss=0.12345 --word hush{n}; exit {n}" for n in (0, 1)]
    lab.ada.add(*ran, f"echo hush; {HOLD} 2G", "true hush", name="theirs", gpus=2, env={"KEY": "hush"})
    lab.ada.reaches(3, peak_gpu_mem=2 << 30)
    page = visit(lab.bob, {"read_only": True}, **PHONE)
    answers = []

    def keep(route):
        response = route.fetch()
        answers.append(response.text())
        route.fulfill(response=response)

    page.route("**/v1/**", keep)
    for shown in (page.get_by_text("read only"), page.locator("#me").get_by_text("bob")):
        expect(shown).to_be_in_viewport()
    expect(row(page, 3).locator(".figures-in-short")).to_contain_text("ada", use_inner_text=True)
    expect(row(page, 3).locator(".figures-in-short")).to_be_visible()
    expect(page.get_by_role("article", name="GPU 0", exact=True).get_by_text("ada")).to_be_visible()

    page.goto(link(lab.bob))
    button(page, "Add jobs").click()
    page.get_by_label("Commands").fill("id -un > ~/me  # gpuqueue: --gpus 0")
    button(page, "Add 1 job").click()
    expect(row(page, 5)).to_contain_text(re.compile("succeeded.*bob"))
    assert lab.bob.read("../me") == "bob"
    page.get_by_label("User", exact=True).select_option("ada")
    expect_jobs(page, 3, 4, 2, 1)
    for job in (2, 3, 4):
        page.goto(f"/#q=@1&job={job}")
        expect(page.locator("#job-title")).to_contain_text(f"{job} theirs")
        if job != 4:  # which has not run
            expect(page.get_by_role("log")).to_contain_text("Only ada or an administrator")
    expect(page.locator(".verdicts")).to_contain_text("in use by job 3")
    page.goto("/#q=@1&batch=1")
    expect(page.locator("#batch")).to_contain_text(
        re.compile("2 of 4 ended.*Only ada or an administrator", re.S)
    )
    expect(page.locator("[data-action], [data-edit]")).to_have_count(0)
    page.goto("/#q=hush")
    expect(page.locator("#jobs")).to_have_text("No job matches.")
    page.unroute_all(behavior="wait")
    assert "theirs" in "".join(answers)
    assert not re.search(r"hush|0\.12345", "".join(answers))

    for user in (lab.ada, lab.keeper):
        page.goto(f"{link(user)}&batch=1&job=2")
        expect(page.locator("#me")).to_contain_text(user.api("GET", "/v1/me")["user"])
        expect(page.locator("#log")).to_contain_text("hush")
        expect(page.locator("#results")).to_contain_text("0.12345")
