"""The chat's flows in a real browser, on a desktop and on a phone."""

import pytest
from playwright.sync_api import expect

from sayso.agent.testing import call
from tests.support.browser import get_button
from tests.support.web_server import wait_until

pytestmark = pytest.mark.parametrize("app", [{"has_secret_tool": False}], indirect=True)

PHONE = {"width": 360, "height": 740}
MARKDOWN_REPLY = f"""\
- **one**
- two

| Name | Amount |
|---|--:|
| {"long" * 40} | 5 |

```python
print("<b>{"long" * 40}</b>")
```

<img id="planted" src="/planted"> ![logo](/logo.png) [run](javascript:run()) wait here
"""
FIND_CLIPPED_ACTIONS = """() =>
  [...document.querySelectorAll("main :is(a, button, input, textarea)")]
  .filter((element) => element.checkVisibility())
  .filter((element) => {
    const { left, right } = element.getBoundingClientRect();
    return left < 0 || right > innerWidth;
  }).map((element) => element.outerHTML)"""


def send_message(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def test_stop_button_ends_stream_and_ask_on_phone(app, server, open_page):
    app.script["hello"] = ["Please wait for the rest"]
    page = open_page(server, "uma", "/chat", viewport=PHONE)
    send_message(page, "hello")
    expect(page.locator("#reply")).to_have_text("Please wait")
    get_button(page, "Stop").click()
    expect(get_button(page, "Stop")).to_be_hidden()
    expect(page.locator("#log > :last-child")).to_contain_text("Stopped")

    send_message(page, "pay 5")
    expect(get_button(page, "Approve")).to_be_visible()
    assert page.evaluate(FIND_CLIPPED_ACTIONS) == []
    expect(get_button(page, "Stop")).to_be_in_viewport(ratio=1)
    get_button(page, "Stop").click()
    expect(page.locator("#log > :last-child")).to_have_text("Stopped by uma.")
    expect(get_button(page, "Try again")).to_have_count(0)
    assert app.agent.pending() == []


def test_new_message_replaces_ask_and_escalation(app, server, open_page):
    page = open_page(server, "uma", "/chat")
    send_message(page, "pay 5")
    expect(get_button(page, "Approve")).to_be_visible()
    send_message(page, "pay 5000")
    expect(page.locator("#log")).to_contain_text("Waiting for a reviewer")
    send_message(page, "never mind")
    expect(page.locator("#log .assistant").last).to_contain_text("All done: never mind")
    expect(page.locator(".tool-call summary", has_text="cancelled by uma")).to_have_count(2)
    assert app.agent.pending() == []
    assert app.payments == []


def test_reply_renders_markdown_while_arguments_stay_literal(app, server, open_page):
    app.script["**hi**"] = [call("pay", to="thief", amount=1, memo="**memo**"), MARKDOWN_REPLY]
    page = open_page(server, "uma", "/chat", viewport=PHONE)
    send_message(page, "**hi**")
    expect(page.locator("#reply li strong")).to_have_text("one")
    app.model.resume_stream.set()
    reply = page.locator("#log .assistant")
    expect(reply.locator("th")).to_have_text(["Name", "Amount"])
    expect(reply.locator("pre")).to_contain_text('print("<b>long')
    expect(reply).to_contain_text('<img id="planted"')
    expect(reply.locator("img, a")).to_have_count(0)
    expect(page.locator("#log .user")).to_contain_text("**hi**")
    expect(page.locator(".tool-call .value").first).to_contain_text("**memo**")
    assert page.locator(".scroll").evaluate("e => e.scrollWidth === e.clientWidth")


def test_thread_list_pages_and_searches_on_phone(app, server, open_page):
    for number in (*range(32), 0):
        app.agent.send(f"t{number}", f"topic {number}.", user="uma")
    page = open_page(server, "uma", "/chat", viewport=PHONE)
    page.get_by_label("Message").fill("a draft")
    get_button(page, "Conversations").click()
    titles = page.locator("#threads .ellipsis")
    expect(titles.first).to_have_text("topic 0.")
    assert page.evaluate(FIND_CLIPPED_ACTIONS) == []
    expect(page.get_by_role("link", name="Older")).to_be_in_viewport()
    page.get_by_role("link", name="Older").click()
    expect(titles).to_have_text(["topic 2.", "topic 1."])
    page.get_by_role("searchbox").fill("no such text")
    expect(page.locator("#threads")).to_contain_text("No conversation contains")
    page.get_by_role("searchbox").fill("TOPIC 17")
    expect(titles).to_have_text(["topic 17."])
    titles.click()
    expect(page.locator("#log .assistant")).to_be_visible()
    expect(page.get_by_label("Message")).to_have_value("")
    page.get_by_role("link", name="New chat").click()
    expect(page.get_by_label("Message")).to_have_value("a draft")


def test_text_typed_during_send_stays_in_composer(server, open_page):
    page, held_routes = open_page(server, "uma", "/chat"), []
    page.route("**/api/chat/messages", lambda route: held_routes.append(route))
    send_message(page, "first")
    page.keyboard.type("second")
    wait_until(lambda: page.wait_for_timeout(10) or held_routes)[0].continue_()
    expect(page.locator("#log .assistant")).to_have_text("Agent: All done: first")
    expect(page.get_by_label("Message")).to_have_value("second")


def test_flagged_call_stays_marked_after_reload(app, server, open_page):
    app.script["read"] = [call("read_invoice", number=7)]
    app.agent.send("t", "read", user="uma")
    page = open_page(server, "uma", "/chat?thread=t")
    page.locator(".tool-call summary").click()
    get_button(page, "Flag as wrong").click()
    get_button(page, "Flag it").click()
    expect(page.locator(".tool-call")).to_contain_text("Flagged as wrong by uma.")
    page.reload()
    expect(page.locator(".tool-call summary .tag")).to_have_text("flagged")


def test_hung_model_shows_timeout_and_try_again_continues(app, server, open_page):
    app.agent.gate.model_timeout_seconds = 0.1
    app.script["hello"] = [lambda: app.model.resume_stream.wait() and "Hello."]
    page = open_page(server, "uma", "/chat", viewport=PHONE)
    send_message(page, "hello")
    expect(page.get_by_role("alert")).to_contain_text("did not answer in time")
    assert page.evaluate(FIND_CLIPPED_ACTIONS) == []
    app.agent.gate.model_timeout_seconds = 60
    app.model.resume_stream.set()
    get_button(page, "Try again").click()
    expect(page.locator("#log .assistant")).to_have_text("Agent: Hello.")
