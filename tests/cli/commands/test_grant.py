import json

from sayso.agent import Agent
from sayso.agent.testing import ScriptedModel, call
from tests.cli.payment_app import APP, open_reviews, read_payments

SHELL_APP = f"{__name__}:create_shell_agent"


def run_shell(command: str) -> str:
    """Run a command."""
    return "exit 0"


def create_shell_agent():
    def generate_reply(messages):
        is_request = messages[-1].type == "human"
        return call("run_shell", command=messages[-1].text) if is_request else "Finished."

    return Agent(ScriptedModel(generate_reply), [run_shell], learn=False)


def test_approve_remember_then_revoke_lists_grant_and_its_calls(run_sayso, agent):
    (review,) = open_reviews(agent, "pay acme 5 987654")
    arguments = ("review", "approve", review, "--remember", "always", "--hours", "2", "--json")
    grant = json.loads(run_sayso(*arguments).out)["grants"][review]
    assert grant["expires_at"] == grant["created_at"] + 7200
    assert agent.send("next", "pay acme 5 987654").reply == "Finished."
    listing = run_sayso("grant", "list").out
    assert grant["id"] in listing
    assert 'pin="[secret 1]"' in listing
    assert "It cleared 1 call." in run_sayso("grant", "show", grant["id"]).out
    run_sayso("grant", "revoke", grant["id"], "--by", "bo")
    assert run_sayso("grant", "list").out == ""
    assert "revoked by bo" in run_sayso("grant", "list", "--all").out
    assert "already revoked" in run_sayso("grant", "revoke", grant["id"], exit_code=2).err


def test_approve_wide_gives_scope_that_show_printed(run_sayso):
    with create_shell_agent() as agent:
        (review,) = open_reviews(agent, "git status")
        coverage = "runs only `git status` (any options)"
        assert coverage in run_sayso("review", "show", review).out
        assert (
            coverage in run_sayso("review", "approve", review, "--remember", "always", "--wide").out
        )
        assert agent.send("next", "git status --short").reply == "Finished."


def test_approve_wide_without_remember_exits_with_error(run_sayso):
    assert "require --remember" in run_sayso("review", "approve", "x", "--wide", exit_code=2).err


def test_approve_remember_of_ruled_call_reports_no_grant(run_sayso, agent):
    (review,) = open_reviews(agent, "pay acme 5000")
    assert "No new grant" in run_sayso("review", "approve", review, "--remember", "always").out


def test_piped_chat_with_grant_asks_once(run_sayso):
    lines = "pay acme 5\ngrant\nthread\nuntil revoked\npay acme 5\n"
    assert "allowed by grant" in run_sayso("chat", "--app", APP, stdin=lines).out
    assert read_payments() == ["acme 5", "acme 5"]


def test_terminal_chat_gives_wide_grant_after_going_back(start_terminal):
    terminal = start_terminal("chat", "--app", SHELL_APP)
    terminal.expect_text(">").send_keys("pytest -q\r")
    terminal.expect_text("[g]rant").send_keys("g\r")
    terminal.expect_text("[b]ack").send_keys("b\r")
    terminal.expect_text("[g]rant").send_keys("g\r")
    terminal.expect_text("runs only `pytest`").expect_text("[w]ide").send_keys("w\r")
    terminal.expect_text("all threads of ana").expect_text("[a]lways").send_keys("a\r")
    terminal.expect_text("[d]ay").send_keys("d\r")
    terminal.expect_text("applies in all threads of ana").expect_text("Finished.")
    terminal.expect_text(">").send_keys("pytest -x tests\r")
    terminal.expect_text("allowed by grant")
