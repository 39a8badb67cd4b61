"""Typed text decides no review, in any state of the page."""

import random
import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.browser import get_button, wait_for_selected_review
from tests.support.web_server import wait_until

DECISION_URL = re.compile(r"/(decisions?|pass-up|cancel)$")
# Each shortcut that opens a dialog starts one of these.
SHORTCUT_WORDS = [
    "a",
    "agreed",
    "reject this",
    "every",
    "unsure",
    "done",
    "go",
    "xA",
    "xRe",
    "zero",
]
WORDS = [*SHORTCUT_WORDS, "not approved", "just", "ok", "no,", "can't", "data", "é", "12", "?"]
SEPARATORS = ["Space", "Space", "Enter", "Enter", "Tab", "Shift+Tab", "Backspace", "Escape"]
# Keeps the text on the page under test when a key follows a link.
BLOCK_NAVIGATION = """navigation.addEventListener(
    "navigate", (event) => event.destination.sameDocument || event.preventDefault())"""


def type_prose(page, rng, first_word):
    for word in [first_word, *rng.choices(WORDS, k=3)]:
        page.keyboard.type(word)
        for key in rng.choices(SEPARATORS, k=rng.randint(1, 3)):
            page.keyboard.press(key)
        page.wait_for_timeout(rng.choice([0, 0, 0, 150]))
    page.keyboard.press("Enter")
    page.wait_for_timeout(50)


def open_tab(context, path, latency_ms):
    """Load `path` in a new tab, whose later requests take at least `latency_ms`."""
    page = context.new_page()
    page.goto(path)
    page.evaluate(BLOCK_NAVIGATION)
    session = context.new_cdp_session(page)
    session.send("Network.enable")
    conditions = {"offline": False, "downloadThroughput": -1, "uploadThroughput": -1}
    session.send("Network.emulateNetworkConditions", conditions | {"latency": latency_ms})
    # Tab and Enter can reach "Sign out", which would leave nothing to test.
    session.send("Network.setBlockedURLs", {"urls": ["*/api/session"]})
    return page


def record_decision_requests(page):
    urls = []
    page.context.on("request", lambda r: DECISION_URL.search(r.url) and urls.append(r.url))
    return urls


@pytest.mark.parametrize("page_state", ["idle", "loading", "decided_by_other_user"])
def test_queue_random_prose_sends_no_decision(app, store_server, open_page, page_state):
    reviews = [app.create_review(f"pay {amount}") for amount in range(1, 27 + len(SHORTCUT_WORDS))]
    first_page, rng = open_page(store_server, "rae", "/chat"), random.Random(page_state)
    requests = record_decision_requests(first_page)
    for review, first_word in zip(reviews, SHORTCUT_WORDS, strict=False):
        latency_ms = rng.choice([20, 100, 300])
        with closing(
            open_tab(first_page.context, f"/queue?review={review.id}", latency_ms)
        ) as page:
            if page_state == "loading":
                page.keyboard.press("j")
            elif page_state == "decided_by_other_user":
                store_server.decide("rob", review, "reject").raise_for_status()
                page.evaluate("import('/static/live.js').then((live) => live.refreshPage())")
            type_prose(page, rng, first_word)
    assert requests == []


@pytest.mark.parametrize("kind", ["approval", "outcome"])
def test_chat_random_prose_on_focused_card_sends_no_decision(app, server, open_page, kind):
    review = app.create_review("pay 5") if kind == "approval" else app.create_outcome_review()
    first_page, rng = open_page(server, "uma", "/chat"), random.Random(kind)
    requests = record_decision_requests(first_page)
    for first_word in SHORTCUT_WORDS[:6]:
        with closing(open_tab(first_page.context, f"/chat?thread={review.thread}", 50)) as page:
            page.get_by_role("article").focus()
            type_prose(page, rng, first_word)
    assert requests == []


def test_reason_typed_after_lost_shortcut_is_not_confirmed_by_ctrl_enter(
    app, store_server, open_page
):
    selected, *_ = [app.create_review(f"pay {amount}") for amount in range(1, 29)]
    page = open_page(store_server, "rae")
    requests = record_decision_requests(page)
    store_server.decide("rob", selected, "reject")
    expect(page.locator("#review")).to_contain_text("Rejected by rob")
    page.keyboard.type("rnot approved\n", delay=40)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#toasts")).to_contain_text("Shortcuts are paused")
    wait_for_selected_review(page, selected)
    assert requests == []


@pytest.mark.parametrize("key", ["Enter", "Space", "Control+Enter"])
def test_focused_approve_button_is_not_activated_by_one_key(app, store_server, open_page, key):
    app.create_review("pay 5")
    page = open_page(store_server, "rae")
    requests = record_decision_requests(page)
    get_button(page, "Approve").press(key)
    page.keyboard.press("Escape")
    page.keyboard.press("c")
    expect(get_button(page, "Release")).to_be_visible()
    assert requests == []


def test_escape_resumes_paused_shortcuts(app, server, open_page):
    app.create_review("pay 5")
    page = open_page(server, "rae")
    page.keyboard.type("what")
    for key in ("Escape", "a", "Control+Enter"):
        page.keyboard.press(key)
    assert wait_until(lambda: app.payments)[0]["amount"] == 5
