"""The web page is tested in a real browser, against a real daemon."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import free_port, require
from tests.users.conftest import make_lab  # noqa: F401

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
    """Opens the page by a fresh link, `at` an address. A script error or a request to elsewhere fails the test."""
    faults = []

    def visit(queue, terms=None, at="", **options):
        # Not the usual port, which another test's daemon could take while this one restarts.
        url = queue.api("POST", "/v1/web", {"port": free_port()} | (terms or {}))["url"]
        origin = url.partition("/#")[0]
        context = cleanup.enter_context(browser.new_context(base_url=origin, **options))
        context.set_default_timeout(60_000)
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("console", lambda line: line.text.startswith("Failed to load") or faults.append(line.text))
        context.on("request", lambda sent: origin in sent.url or faults.append(sent.url))
        page = context.new_page()
        page.goto(f"{url}&{at}")
        expect(page.locator("#link")).to_have_text("Live")
        return page

    yield visit
    assert not faults
