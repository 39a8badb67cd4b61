"""The chat, audit and guard pages in a real browser, and the invariants of every page."""

import re

import pytest
from playwright.sync_api import expect

from sayso.agent.testing import call
from sayso.web._views.rendering import build_url
from tests.support.browser import get_button
from tests.support.web_server import wait_until

FIND_PAGE_DEFECTS = """() => {
  const findAll = (selector) => [...document.querySelectorAll(selector)];
  const hasLabel = (e) => e.ariaLabel || e.labels?.length ||
    e.matches("a, button") && e.textContent.trim();
  const ids = findAll("[id]").map((element) => element.id);
  return [
    ...findAll("#planted, script:not([src])"),
    ...findAll("a, button, input, select, textarea").filter((element) => !hasLabel(element)),
    ...findAll("img:not([alt]), dialog:not([aria-labelledby])"),
    ...findAll("[id]").filter((element, index) => ids.indexOf(element.id) !== index),
    ...findAll("html, main, #review, #rows, .scroll, .panel")
      .filter((e) => e.scrollWidth > e.clientWidth),
    ...findAll("h1").length === 1 ? [] : findAll("title"),
  ].map((element) => element.outerHTML.slice(0, 100));
}"""


def send_message(page, text):
    expect(get_button(page, "Send")).to_be_enabled()
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


@pytest.mark.parametrize("app", [{"has_secret_tool": False}], indirect=True)
def test_chat_page_streams_and_shows_reviews_across_reloads(app, server, open_page):
    app.script["hello"] = ["Please wait for the rest"]
    page = open_page(server, "uma", "/")
    send_message(page, "hello")
    expect(page.locator("#reply")).to_have_text("Please wait")
    page.reload()
    expect(page.locator("#reply")).to_have_text("Please wait")
    app.model.resume_stream.set()
    expect(page.locator("#log .assistant")).to_contain_text("Please wait for the rest")
    expect(page.locator("#reply")).to_be_hidden()

    send_message(page, "pay 5")
    expect(page.get_by_text("May the agent run this?").first).to_be_visible()
    page.reload()
    expect(get_button(page, "Stop")).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.type("actually")
    expect(get_button(page, "Approve")).to_be_enabled()
    assert len(app.agent.pending()) == 1
    page.keyboard.press("Escape")
    page.get_by_role("article").press("a")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#log")).to_contain_text("All done: paid")

    send_message(page, "pay 5000")
    expect(page.locator("#log")).to_contain_text("Waiting for a reviewer")
    expect(get_button(page, "Approve")).to_have_count(0)
    server.decide("rae", app.agent.pending()[0], "reject", reason="too much")
    expect(page.locator("#log .assistant").last).to_contain_text("too much")
    assert app.paid_amounts == [5]

    page.get_by_text("approved by uma").click()
    get_button(page, "Flag as wrong").click()
    page.keyboard.type("the wrong account\n")
    expect(page.locator("#toasts")).to_contain_text("Flagged")


def test_audit_pages_search_replay_fork_and_diff_without_side_effects(app, store_server, open_page):
    app.agent.approve(app.create_review("pay 5").id, by="uma")
    review = app.create_review("pay 4242")
    app.agent.approve(review.id, by="rae")
    original_history = app.agent.history(review.thread)
    page = open_page(store_server, "aud", "/audit")
    page.get_by_label("Arguments contain").fill("4242")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name=review.thread).click()
    page.get_by_role("link", name="Replay").click()
    expect(page.get_by_role("heading", name="2 verdicts reproduced")).to_be_visible()
    page.go_back()

    decision_step = page.get_by_role("listitem").filter(has_text="rae approved pay")
    decision_step.get_by_role("link", name="Fork").click()
    page.get_by_role("textbox", name="Reason").fill("looks odd")
    get_button(page, "Fork and compare").click()
    expect(page.locator(".differs").first).to_contain_text(
        re.compile("rae approved.*aud rejected", re.S)
    )

    page.go_back()
    page.get_by_label("What to change").select_option("args")
    page.get_by_label("Arguments").last.fill('{"to": "x", "amount": 1}')
    get_button(page, "Fork and compare").click()
    page.get_by_role("link", name="-fork-").last.click()
    get_button(page, "Suppose it is approved").click()
    expect(page.get_by_text("aud approved pay")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert "read_invoice" in download.value.path().read_text(encoding="utf-8-sig")
    assert app.agent.history(review.thread) == original_history
    assert len(app.payments) == 2


def test_guard_page_shows_plots_and_previews_costs(trained_server, open_page):
    page = open_page(trained_server, "ada", "/guard")
    expect(page.locator("#certificate")).to_contain_text("is in use")
    for plot in page.get_by_role("img", name="Plot").all():
        assert plot.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
    expect(page.get_by_role("img", name="Plot")).to_have_count(3)
    expect(page.locator("#whatif")).to_contain_text("escalates under 0.375")
    page.get_by_label("An escalation").fill("0")
    expect(page.locator("#whatif")).to_contain_text("ask → escalate")
    get_button(page, "Pin").click()
    expect(page.locator("#certificate")).to_contain_text("and pinned")


def test_pages_escape_markup_fit_small_screen_and_label_controls(app, server, open_page):
    markup = """"'><img src=x onerror=alert(1) id=planted></textarea><script>alert(1)</script>"""
    markup += "\u202egnp.exe" + "w" * 300
    args = {"to": markup, "amount": 1, "memo": markup, "extra": {markup: [markup]}}
    app.script[markup] = [
        call(markup[:60]),
        call("pay", **args),
        call("pay", **args | {"amount": 2}),
    ]
    thread = '../<b id=planted>"&a=1#?'
    first = app.agent.send(thread, markup, user="ada").pending[0]
    [review] = app.agent.approve(first.id, by="<i id=planted>", reason=markup).pending
    step_count = len(app.agent.history(thread))
    fork = server.post("ada", "/api/audit/forks", thread=thread, at=2, message=markup + "!").json()
    full_text_paths = [
        build_url("/queue", review=review.id),
        build_url("/queue", review=first.id),
        build_url("/chat", thread=thread),
        build_url("/audit/thread", thread=thread),
        build_url("/audit/diff", left=thread, right=fork["thread"]),
        build_url("/audit/fork", thread=thread, at=step_count - 1),
    ]
    other_paths = [
        "/queue",
        "/chat",
        "/audit",
        "/audit?view=threads",
        "/audit/verify",
        "/guard",
        "/tokens",
    ]
    other_paths += [build_url("/audit/replay", thread=thread), "/signin"]
    page = open_page(server, "ada", viewport={"width": 360, "height": 700})
    for path in full_text_paths + other_paths:
        assert page.goto(path).ok, path
        assert page.evaluate(FIND_PAGE_DEFECTS) == [], path
        assert "\u202e" not in page.locator("body").text_content(), path
        if path in full_text_paths:
            expect(page.locator(".hidden-character").first).to_have_text("\\u202e")
    page.goto(full_text_paths[0])
    page.get_by_role("link", name=thread).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(thread)


def test_form_without_its_script_neither_renders_nor_navigates(app, store_server, open_page):
    review = app.create_review("pay 5")
    page, blocked_routes = open_page(store_server, "rae"), []
    page.route("**/forms.js", lambda route: blocked_routes.append(route))
    page.goto(f"/queue?review={review.id}", wait_until="commit")
    wait_until(lambda: page.wait_for_timeout(50) or blocked_routes)
    page.wait_for_timeout(500)
    assert page.evaluate("performance.getEntriesByType('paint').length") == 0

    blocked_routes.pop().abort()
    url = page.url
    page.locator("form[data-post]").last.evaluate("form => form.submit()")
    page.wait_for_timeout(300)
    assert page.url == url
    assert not blocked_routes
