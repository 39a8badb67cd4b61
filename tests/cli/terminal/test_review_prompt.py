"""Review prompts record only confirmed decisions, and show all the evidence."""

import random

import pytest
from langgraph.types import interrupt

from sayso.agent import Agent
from sayso.agent.testing import ScriptedModel, call
from tests.cli.payment_app import APP, read_payments

CHAT_ARGUMENTS = ("chat", "--app", APP, "--thread", "t")
WORDS = ["a", "not approved", "reject it", "pay", "e", "5", "done", "y"]


def create_scripted_agent(tools, *calls):
    return Agent(ScriptedModel([*calls, "Done."]), tools, store="sayso.db", learn=False)


def test_review_work_random_prose_decides_nothing(start_terminal, agent):
    ids = [agent.send(f"t{index}", "pay bo 5").pending[0].id for index in range(3)]
    session, rng = start_terminal("review", "work").expect_text("[q]uit"), random.Random(0)
    for choice_keys in ("a", "reject it\r", "pay\r", "e\r1\r\r"):
        session.send_keys(choice_keys).expect_text("Ctrl-Y")
        prose = "".join(rng.choice(WORDS) + rng.choice(" \r") for _ in range(20))
        session.send_keys(prose).expect_text("[q]uit")
    session.send_keys("q").expect_text("0 reviews decided")
    assert [review.id for review in agent.pending(route="ask")] == ids


@pytest.mark.parametrize(
    ("typed_ahead", "typed"),
    [
        ("oka", "y\r"),
        ("", "plan\ra\r"),
        ("", "a\rsecond line"),
        ("", "\x1b[200~no way\nb\x1b[201~\r"),
    ],
)
def test_chat_answer_within_other_text_needs_confirmation(
    start_terminal, agent, typed_ahead, typed
):
    chat = start_terminal(*CHAT_ARGUMENTS).expect_text("thread").expect_text(">")
    chat.send_keys(f"pay bo 5\r{typed_ahead}").expect_text("[q]uit").send_keys(typed)
    chat.expect_text("Ctrl-Y").send_keys("\r").expect_text("[q]uit")
    assert len(agent.pending()) == 1


def test_confirmation_on_terminal_with_cursor_reports_waits_for_ctrl_y(start_terminal, agent):
    (review,) = agent.send("t", "pay bo 5").pending
    session = start_terminal("review", "work", reports_cursor=True).expect_text("[q]uit")
    session.send_keys("a").expect_text("Ctrl-Y").send_keys("\x19")
    session.expect_text("1 review decided")
    assert agent.queue.get(review.id).status == "approve"


def test_chat_ctrl_x_cancels_own_escalation(start_terminal):
    chat = start_terminal(*CHAT_ARGUMENTS, "--user", "ana").expect_text("thread").expect_text(">")
    chat.send_keys("pay bo 5000\r").expect_text("Ctrl-X").send_keys("\x18")
    chat.expect_text("Cancelled by ana.").expect_text("Left undone.")
    assert read_payments() == []


def test_review_cancel_stops_approved_call(run_sayso, agent):
    (review,) = agent.send("t", "pay bo 5000", user="uma").pending
    run_sayso("review", "approve", review.id)
    run_sayso("review", "cancel", review.id)
    assert "cancelled by ana" in run_sayso("review", "show", review.id).out
    assert agent.resume("t").reply == "Left undone."


def test_review_edit_empty_value_gives_default_or_null(run_sayso):
    received = []

    def send(owner: str | None, note: str = "none", cc: list[str] | None = None) -> None:
        """Send."""
        received.append((owner, note, cc))

    with create_scripted_agent([send], call("send", owner="bo", note="hi", cc=["a"])) as agent:
        (review,) = agent.send("t", "go").pending
        run_sayso("review", "edit", review.id, "owner=", "note=", "cc=")
        agent.resume("t")
    assert received == [(None, "none", None)]


def test_review_show_lists_every_value_from_tool_result(run_sayso):
    addresses = [f"user{index}@mail.test" for index in range(30)]

    def read() -> str:
        """Read."""
        return " ".join(addresses)

    def send(to: list[str]) -> None:
        """Send."""

    with create_scripted_agent([read, send], call("read"), call("send", to=addresses)) as agent:
        (review,) = agent.approve(agent.send("t", "go").pending[0].id, by="ana").pending
    assert run_sayso("review", "show", review.id).out.count("only in the result of read") == 30


ANSWERS = []


def make_booking_agent():
    def book() -> None:
        """Book."""
        ANSWERS.append(interrupt("Which seat?"))

    return create_scripted_agent([book], call("book"))


@pytest.mark.parametrize(("text", "expected"), [("no", "no"), ("42", "42"), ("json:false", False)])
def test_review_answer_reaches_tool(run_sayso, text, expected):
    ANSWERS.clear()
    with make_booking_agent() as agent:
        (question,) = agent.approve(agent.send("t", "go").pending[0].id, by="ana").pending
        run_sayso("review", "answer", question.id, text)
        agent.resume("t")
    assert [expected] == ANSWERS


def test_chat_answer_reaches_tool(run_sayso):
    ANSWERS.clear()
    typed = "go\napprove\nanswer by the window\n"
    assert (
        "Which seat?"
        in run_sayso("chat", "--app", f"{__name__}:make_booking_agent", stdin=typed).out
    )
    assert ANSWERS == ["by the window"]
