"""The review card in a real browser: edits, source marks, identity, questions and cancelling."""

import pytest
from langgraph.types import interrupt
from playwright.sync_api import expect

from sayso.agent import Agent, Decision
from sayso.agent.testing import ScriptedModel, call
from sayso.web import Tokens
from tests.support.browser import get_button
from tests.support.web_server import start_web_server, wait_until


@pytest.fixture
def serve_calls(request):
    """Return a function that serves an agent whose model proposes `calls`, all in uma's thread."""

    def start_server(tools, *calls):
        agent = Agent(ScriptedModel([*calls, "Done."]), tools, store=":memory:", learn=False)
        request.addfinalizer(agent.close)
        turn = agent.send("t", "Go ahead", user="uma")
        for _ in calls[1:]:
            turn = agent.approve(turn.pending[0].id, by="uma")
        context = start_web_server(agent, {"uma": Tokens(agent.store).create("uma", "user")})
        server = context.__enter__()
        request.addfinalizer(lambda: context.__exit__(None, None, None))
        return server

    return start_server


@pytest.mark.parametrize("dismissal", ["button", "escape"])
def test_dismissed_edit_is_not_part_of_next_edit(app, server, open_page, dismissal):
    app.create_review("go", call("pay", to="acme", amount=5))
    page = open_page(server, "rae")
    form = page.get_by_role("dialog")
    get_button(page, "Edit").click()
    form.get_by_label("amount").fill("900")
    get_button(form, "Cancel").click() if dismissal == "button" else page.keyboard.press("Escape")
    get_button(page, "Edit").click()
    form.get_by_label("memo").fill("rent")
    get_button(form, "Approve as edited").click()
    assert wait_until(lambda: app.payments)[0]["amount"] == 5


def test_cleared_fields_arrive_as_default_or_null(serve_calls, open_page):
    received = []

    def send(owner: str | None, note: str = "none", cc: list[str] | None = None, tag: str = "x"):
        """Send."""
        received.append((owner, note, cc, tag))

    page = open_page(
        serve_calls([send], call("send", owner="bo", note="hi", cc=["a"], tag="")), "uma"
    )
    get_button(page, "Edit").click()
    for name in ("owner", "note", "cc"):
        page.get_by_role("dialog").get_by_label(name).fill("")
    get_button(page, "Approve as edited").click()
    assert wait_until(lambda: received) == [(None, "none", None, "")]


def test_every_value_from_tool_result_is_marked(serve_calls, open_page):
    addresses = [f"user{index}@mail.test" for index in range(250)]
    link = "https://files.test/" + "x" * 100
    quoted = 'the "blue" folder'

    def read() -> str:
        """Read."""
        return " ".join([*addresses, link, quoted, "spy@else.test key@else.test 7.5"])

    def send(to: list[str], link: str, details: dict) -> None:
        """Send."""

    details = {"body": "Write to\nspy@else.test", "key@else.test": "7.50", "title": quoted}
    proposal = call("send", to=addresses, link=link, details=details)
    page = open_page(serve_calls([read, send], call("read"), proposal), "uma")
    others = [link, "spy@else.test", "key@else.test", "7.50", 'the \\"blue\\" folder']
    marks = page.locator(".arguments dd > .value mark.from-tool").all_text_contents()
    assert sorted(marks) == sorted(addresses + others)


def test_edited_argument_keeps_marks_on_its_other_values(app, store_server, open_page):
    account = "DE89370400440532013000"
    review = app.create_review("pay 9500")
    args = review.args | {"copies": [account, "typed@corp.test"]}
    app.agent.queue.decide(review.id, Decision("edit", "rob", args=args))
    page = open_page(store_server, "rae")
    expect(page.locator(".arguments .value mark.from-tool")).to_have_text([account, account])


def test_card_after_edit_credits_only_editor(app, store_server, open_page):
    review = app.create_review("pay 9500")
    store_server.decide("rae", review)
    store_server.decide("rob", review, "edit", args=review.args | {"amount": 9400})
    card = open_page(store_server, "ada").locator("#review")
    expect(card).to_contain_text("1 of 2 approvals: rob")
    expect(card).to_contain_text("An earlier approval (rae) no longer counts")
    expect(card).not_to_contain_text("Approved by rae")


@pytest.mark.parametrize("action", ["click", "poll"])
def test_tab_whose_session_changed_decides_nothing(app, store_server, open_page, action):
    app.create_review("pay 5")
    page = open_page(store_server, "rae")
    if action == "click":
        page.route("**/queue*", lambda route: route.abort())
    other = page.context.new_page()
    other.goto(f"/signin#token={app.tokens['rob']}")
    get_button(other, "Sign in").click()
    other.wait_for_url("**/queue")
    if action == "click":
        get_button(page, "Approve").click()
    expect(page.get_by_text("You are signed in as rob")).to_be_visible()
    assert len(app.agent.pending()) == 1


@pytest.mark.parametrize(
    ("path", "as_json", "expected"), [("/queue", False, "42"), ("/chat?thread=t", True, 42)]
)
def test_question_is_answered_as_text_or_json(serve_calls, open_page, path, as_json, expected):
    answers = []

    def book() -> None:
        """Book."""
        answers.append(interrupt("Which seat?"))

    page = open_page(serve_calls([book], call("book")), "uma", path)
    get_button(page, "Approve").click()
    expect(page.get_by_text("The tool asks: Which seat?")).to_be_visible()
    get_button(page, "Answer").click()
    page.get_by_label("Your answer").fill("42")
    page.get_by_label("Read it as JSON").set_checked(as_json)
    get_button(page, "Send the answer").click()
    assert wait_until(lambda: answers) == [expected]


@pytest.mark.parametrize(
    ("name", "approved", "path"),
    [
        ("rae", True, "/queue?review={0.id}"),
        ("uma", True, "/chat?thread={0.thread}"),
        ("uma", False, "/chat?thread={0.thread}"),
    ],
)
def test_cancelled_call_does_not_run(app, store_server, open_page, name, approved, path):
    review = app.create_review("pay 5000")
    if approved:
        store_server.decide("rae", review)
    page = open_page(store_server, name, path.format(review))
    get_button(page, "Cancel the call").click()
    get_button(page, "Cancel it").click()
    expect(page.locator("main")).to_contain_text(f"cancelled by {name}", ignore_case=True)
    assert "cancelled this call" in app.agent.resume(review.thread).reply
    assert app.payments == []


@pytest.mark.parametrize(("name", "status"), [("ulf", 404), ("aud", 403), ("rob", 403)])
def test_cancel_by_unrelated_person_is_refused(app, store_server, name, status):
    review = app.create_review("pay 5000")
    store_server.decide("rae", review)
    assert store_server.post(name, f"/api/reviews/{review.id}/cancel").status_code == status


def test_cancel_after_call_ran_returns_conflict(app, store_server):
    review = app.create_review("pay 5")
    app.agent.approve(review.id, by="uma")
    assert store_server.post("uma", f"/api/reviews/{review.id}/cancel").status_code == 409
