import shlex
import signal
import subprocess

import pytest

from tests.cli.payment_app import APP, read_payments
from tests.cli.processes import SAYSO_COMMAND

CHAT_ARGUMENTS = ("chat", "--app", APP, "--thread", "t")


def test_chat_ask_prints_call_p_allow_reason_and_evidence(run_sayso):
    output = run_sayso(*CHAT_ARGUMENTS, stdin="pay bo 5\n").out
    for expected in (
        "pay",
        "amount  5.0",
        "p_allow",
        "No guard is fitted",
        "to comes from the user",
    ):
        assert expected in output
    assert read_payments() == []


@pytest.mark.parametrize(
    ("answer", "payments", "expected"),
    [
        ("approve", ["bo 5"], "Finished."),
        ("Y", ["bo 5"], "Approved by ana."),
        ("edit amount=7 to=0042", ["0042 7"], "Edited by ana."),
        ('e {"amount": 8}', ["bo 8"], "Finished."),
        ("reject not today", [], "Reason: not today"),
        ("pass up", [], "Waiting for a reviewer."),
        ("edit amount=5000", [], "Escalate"),
    ],
)
def test_piped_chat_valid_answer_decides_review(run_sayso, answer, payments, expected):
    assert expected in run_sayso(*CHAT_ARGUMENTS, stdin=f"pay bo 5\n{answer}\n").out
    assert read_payments() == payments


@pytest.mark.parametrize(
    "line", ["a moment please", "yes but only half", "edit amount=lots", "edit to=nobody", "edit"]
)
def test_piped_chat_invalid_answer_exits_without_deciding(run_sayso, agent, line):
    run_sayso(*CHAT_ARGUMENTS, stdin=f"pay bo 5\n{line}\napprove\n", exit_code=2)
    assert len(agent.pending()) == 1
    assert read_payments() == []


def test_chat_printed_resume_command_reopens_pending_ask(run_sayso):
    stderr = run_sayso("chat", "--app", APP, stdin="hello\npay bo 5\n").err
    assert "1 review waiting" in stderr
    output = run_sayso(*shlex.split(stderr.splitlines()[-1])[1:], stdin="approve\n").out
    assert "Heard: hello" in output
    assert read_payments() == ["bo 5"]


def test_chat_reopened_after_approval_runs_call(run_sayso, agent):
    run_sayso(*CHAT_ARGUMENTS, stdin="pay bo 5000\n")
    run_sayso("review", "approve", agent.pending()[0].id)
    assert read_payments() == []
    assert "Finished." in run_sayso(*CHAT_ARGUMENTS).out
    assert read_payments() == ["bo 5000"]


def test_chat_with_user_refuses_self_approval_and_other_users(run_sayso, agent):
    run_sayso(*CHAT_ARGUMENTS, "--user", "ana", stdin="pay bo 5000\n")
    assert (
        "own conversation" in run_sayso("review", "approve", agent.pending()[0].id, exit_code=2).err
    )
    assert "5000" not in run_sayso(*CHAT_ARGUMENTS, "--user", "eve", exit_code=2).out


@pytest.mark.parametrize(("answer", "expected"), [("done", "took effect"), ("try again", "Wired.")])
def test_chat_unknown_outcome_accepts_done_or_try_again(run_sayso, answer, expected):
    output = run_sayso(*CHAT_ARGUMENTS, stdin=f"wire\n{answer}\n").out
    assert "Outcome unknown" in output
    assert expected in output


def test_chat_markup_and_control_characters_print_literally(run_sayso):
    output = run_sayso(
        *CHAT_ARGUMENTS, stdin="[red]x[/] :smile: \x1b[2J\u202e\npay [bold]\x1b]0;x\x07 5\n"
    ).out
    assert "Heard: [red]x[/] :smile: \\x1b[2J\\u202e" in output
    assert not {"\x1b", "\x07", "\u202e"} & set(output)


def test_piped_chat_accepts_bom_and_any_newline_but_not_utf16(run_sayso):
    run_sayso(*CHAT_ARGUMENTS, stdin="\ufeffpay bo 5\r\n\r\napprove\r\n")
    run_sayso(*CHAT_ARGUMENTS, stdin="pay cy 6\redit\xa0amount=7\r")
    assert read_payments() == ["bo 5", "cy 7"]
    assert (
        "not UTF-8" in run_sayso(*CHAT_ARGUMENTS, stdin="hello\n".encode("utf-16"), exit_code=2).err
    )


def test_piped_chat_sigint_during_escalation_exits_with_130(run_sayso, agent):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*SAYSO_COMMAND, *CHAT_ARGUMENTS], text=True, **pipes) as chat:
        print("pay bo 5000\npay cy 6000", file=chat.stdin, flush=True)
        assert any("sayso review work" in line for line in chat.stdout)
        run_sayso("review", "approve", agent.pending()[0].id, "--by", "rui")
        assert any("sayso review work" in line for line in chat.stdout)
        chat.send_signal(signal.SIGINT)
        assert chat.wait(60) == 130
        assert "Error" not in chat.stderr.read()
    assert read_payments() == ["bo 5000"]
    assert len(agent.pending()) == 1


def test_terminal_chat_edit_and_external_approval_run_both_calls(start_terminal, run_sayso, agent):
    chat = start_terminal(*CHAT_ARGUMENTS).expect_text("thread").expect_text(">")
    # The "a" is typed before the review is expected, so it must not approve it.
    chat.send_keys("pay bo 5\ra\r").expect_text("[q]uit").send_keys("e\r")
    chat.expect_text("to: bo").send_keys("\r").expect_text("amount: 5.0").send_keys("\x15lots\r")
    chat.expect_text("pin:").send_keys("\r").expect_text("valid number").expect_text(
        "[q]uit"
    ).send_keys("e amount=9\r")
    chat.expect_text("Finished.").expect_text(">").send_keys("pay cy 5000\r").expect_text(
        "Waiting for a reviewer"
    )
    run_sayso("review", "approve", agent.pending()[0].id, "--by", "rui")
    chat.expect_text("Approved by rui.").expect_text("Finished.")
    chat.expect_text(">").send_keys("pay di 1\r").expect_text("[q]uit").send_keys("\x03")
    assert chat.wait_for_exit() == 130
    assert read_payments() == ["bo 9", "cy 5000"]
    assert len(agent.pending()) == 1
