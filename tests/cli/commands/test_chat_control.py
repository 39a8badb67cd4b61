"""Stopping and redirecting `sayso chat`, and moving between conversations."""

from pathlib import Path

from sayso.gate import flag_call
from sayso.gate.thread_views import find_thread_state
from tests.cli.payment_app import APP, read_payments
from tests.support.web_server import wait_until

CHAT_ARGUMENTS = ("chat", "--app", APP, "--thread", "t")
LOOP_APP_SOURCE = '''
import time
from pathlib import Path

from sayso.agent import Agent
from sayso.agent.testing import ScriptedModel, call
from sayso.guard import Policy, Rule


def work(number: int) -> str:
    """Block until the file "release" exists."""
    Path(f"started-{number}").touch()
    while not Path("release").exists():
        time.sleep(0.02)
    return "worked"


def reply(messages):
    calls = [call("work", number=1), call("work", number=2)]
    return "Carrying **on**." if messages[-1].text == "Continue." else calls


policy = Policy(rules=[Rule(tool="work", action="allow")])
agent = Agent(ScriptedModel(reply), [work], policy=policy)
'''


def test_piped_chat_stop_at_ask_cancels_turn(run_sayso, agent):
    output = run_sayso(*CHAT_ARGUMENTS, stdin="pay bo 5\nstop\n").out
    assert "Stopped: the turn was cancelled." in output
    assert agent.pending() == []
    assert read_payments() == []


def test_piped_chat_message_at_ask_replaces_turn(run_sayso):
    run_sayso(*CHAT_ARGUMENTS, stdin="pay bo 5\nmessage pay cy 6\nm\npay di 7\napprove\n")
    assert read_payments() == ["di 7"]


def test_terminal_chat_keeps_typed_text_and_replaces_escalation(start_terminal, run_sayso, agent):
    chat = start_terminal(*CHAT_ARGUMENTS).expect_text("thread").expect_text(">")
    chat.send_keys("pay bo 5000\rpay cy").expect_text("A new message replaces it.")
    chat.send_keys(" 6000\r").expect_text("6000.0").expect_text("A new message replaces it.")
    (review,) = agent.pending()
    chat.send_keys("thank").expect_text("thank")
    run_sayso("review", "approve", review.id, "--by", "rui")
    chat.expect_text("Finished.").expect_text("> thank").send_keys("s\r")
    chat.expect_text("Heard: thanks")
    assert read_payments() == ["cy 6000"]


def test_terminal_chat_ctrl_c_during_tool_starts_no_other_call(start_terminal, agent):
    Path("loop.py").write_text(LOOP_APP_SOURCE)
    chat = start_terminal("chat", "--app", "loop.py:agent", "--thread", "t").expect_text("thread")
    chat.expect_text(">").send_keys("go\r").expect_text("allowed by a rule")
    wait_until(Path("started-1").exists)
    chat.send_keys("\x03").expect_text("Stopping.")
    wait_until(lambda: find_thread_state(agent.store, "t").cancelled_by)
    Path("release").touch()
    chat.expect_text("Stopped.").expect_text(">").send_keys("/retry\r").expect_text("Carrying on.")
    assert not Path("started-2").exists()


def test_chat_thread_commands_page_search_and_open(run_sayso, agent):
    for number in (*range(22), 0):
        agent.send(f"t{number}", f"topic {number}.")
    agent.send("foreign", "topic 17.", user="eve")
    lines = run_sayso(*CHAT_ARGUMENTS, stdin="/threads\n/more\n").out.splitlines()
    titles = [line.rpartition("  ")[2] for line in lines if "topic" in line]
    assert titles == [f"topic {number}." for number in (0, *range(21, 0, -1))]
    output = run_sayso(*CHAT_ARGUMENTS, stdin="/threads TOPIC 17\n/open 1\nagain\n/new\nnew\n").out
    assert "foreign" not in output
    assert agent.history("t17")[-1].record.text == "Heard: again"


def test_piped_chat_open_unknown_thread_exits_without_sending(run_sayso, agent):
    result = run_sayso(*CHAT_ARGUMENTS, stdin="/open 7\nhello\n", exit_code=2)
    assert 'no conversation "7"' in result.err
    assert find_thread_state(agent.store, "t") is None


def test_chat_reopened_thread_marks_flagged_call(run_sayso, agent):
    (review,) = agent.send("t", "pay bo 5").pending
    agent.approve(review.id, by="ana")
    flag_call(agent.store, review.call, by="rui")
    assert "flagged as wrong by rui" in run_sayso(*CHAT_ARGUMENTS).out
