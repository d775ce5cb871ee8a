"""Finding things on the page."""

import shlex

from playwright.sync_api import expect

HOLD = "python -m gpuqueue.gpus.hold"
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}


def row(page, job):
    return page.locator(f'#jobs tr[data-key="{job}"]')


def expect_jobs(page, *ids):
    """The table has these, in this order."""
    expect(page.locator("#jobs a.job b")).to_have_text([str(job) for job in ids])


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def fact(page, name):
    return page.locator(f'#job [data-key="{name}"] dd')


def log_lines(page):
    return page.locator("#log > div > div")


def answer_questions(page, *, yes):
    """Returns the list of the questions that the page asks from now on."""
    asked = []

    def answer(question):
        asked.append(question.message)
        (question.accept if yes else question.dismiss)()

    page.on("dialog", answer)
    return asked


def printing(text):
    return f"printf {shlex.quote(text)}"
