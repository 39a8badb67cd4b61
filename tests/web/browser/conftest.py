import shutil
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import require_dependency

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]


# Playwright runs an event loop in this thread, so it must stop before other modules' tests.
@pytest.fixture(scope="module")
def browser():
    chromium = require_dependency("Chromium", shutil.which("chromium"))
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def open_page(browser):
    """Return a function that signs `user` in, in a new browser profile.

    A script error, a CSP violation or a request to another host fails the test.
    """
    contexts, errors = [], []

    def record_console_error(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            errors.append(message.text)

    def open_page(server, user, path="/queue", **options):
        contexts.append(context := browser.new_context(base_url=server.url, **options))
        context.on("request", lambda r: r.url.startswith(server.url) or errors.append(r.url))
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", record_console_error)
        if user:
            page.goto(f"/signin?next={quote(path, safe='')}#token={server.tokens[user]}")
            page.wait_for_url(lambda url: "/signin" not in url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
