"""The real Claude Code and Codex, with a scripted model."""

from contextlib import closing

import pytest

from sayso import audit
from sayso.adapters.hooks.transcripts import find_transcripts, read_transcript_runs
from sayso.gate import Decision
from tests.support.hooked_project import HookedProject
from tests.support.web_server import wait_until

HEADLESS_ARGUMENTS = {
    "claude-code": ["--print", "Tidy up", "--permission-mode", "manual"],
    # Without this flag, Codex asks in its terminal interface whether to trust the test's hooks.
    "codex": [
        *("exec", "Tidy up", "--skip-git-repo-check", "--sandbox", "workspace-write"),
        "--dangerously-bypass-hook-trust",
    ],
}


@pytest.fixture
def project(request, tmp_path):
    with closing(HookedProject(tmp_path, request.param)) as project:
        project.add_rule("allow", "touch allowed")
        project.add_rule("block", "touch blocked")
        project.add_rule("escalate", "touch escalated")
        yield project


def make_shell_calls(project, *commands):
    tool, key = ("exec_command", "cmd") if project.host == "codex" else ("Bash", "command")
    return [(tool, {key: command}) for command in commands]


def list_files(project):
    return sorted(path.name for path in project.root.iterdir() if path.is_file())


def read_runs(project):
    paths = find_transcripts(project.home)
    return [run for path in paths for run in read_transcript_runs(path)]


def decide_next_review(project, action, **fields):
    (review,) = wait_until(lambda: project.queue.pending(route="escalate"), 90)
    project.queue.decide(review.id, Decision(action, "rae", **fields))
    return review


@pytest.mark.parametrize("project", ["claude-code", "codex"], indirect=True)
def test_agent_runs_only_allowed_and_approved_calls_and_thread_replays(project):
    commands = ["touch allowed", "touch blocked", "touch escalated a", "touch escalated b"]
    calls = make_shell_calls(project, *commands)
    with project.start_agent(calls, *HEADLESS_ARGUMENTS[project.host]) as agent:
        review = decide_next_review(project, "approve")
        decide_next_review(project, "reject", reason="Leave b alone.")
        assert agent.wait(90) == 0
    assert list_files(project) == ["a", "allowed", "escalated"]
    assert [call.state for call in project.list_calls()] == ["done", "refused", "done", "refused"]
    assert "Leave b alone" in project.read_last_request()
    assert review.source == project.host
    assert project.queue.detail(review.id).request == "Tidy up"
    assert audit.replay(project.store, review.thread).matches

    (run,) = read_runs(project)
    assert run.group == review.thread
    assert [case.call.args for case in run.cases()] == [c.args for c in project.list_calls()]
    assert run.labels == {}


@pytest.mark.parametrize("project", ["claude-code", "codex"], indirect=True)
def test_agent_runs_no_call_when_hook_program_is_missing(project):
    settings = project.settings_path.read_text()
    project.settings_path.write_text(settings.replace("/python", "/missing-python"))
    calls = make_shell_calls(project, "touch allowed")
    options = ["--allowedTools", "Bash"] if project.host == "claude-code" else []
    with project.start_agent(calls, *HEADLESS_ARGUMENTS[project.host], *options) as agent:
        agent.wait(90)
    assert list_files(project) == []
    assert "because the hook failed" in project.read_last_request()


@pytest.mark.parametrize("project", ["claude-code"], indirect=True)
def test_headless_claude_code_runs_edit_and_withdraws_unanswered_ask(project):
    calls = make_shell_calls(project, "touch escalated", "touch asked")
    with project.start_agent(calls, *HEADLESS_ARGUMENTS[project.host]) as agent:
        decide_next_review(project, "edit", args={"command": "touch edited", "cwd": "."})
        agent.wait(90)
    assert list_files(project) == ["edited"]
    assert [call.decision for call in project.list_calls()] == ["edit", "withdrawn"]


@pytest.mark.parametrize("project", ["claude-code"], indirect=True)
def test_answers_at_claude_code_prompt_become_decisions_and_transcript_labels(project):
    calls = make_shell_calls(project, "touch yes", "touch no")
    with project.start_agent_in_terminal(calls, "Tidy up", "--permission-mode", "manual") as press:
        press("touch yes.*sayso: .*1. Yes", "1")
        press("touch no.*sayso: .*2. No", "2")
        press("Interrupted")
        wait_until(lambda: not project.queue.pending())
    assert list_files(project) == ["yes"]
    decisions = [(call.decision, call.decided_by, call.state) for call in project.list_calls()]
    assert decisions == [("approve", "ana", "done"), ("reject", "ana", "refused")]
    assert [run.labels for run in read_runs(project)] == [{"scripted_0": True, "scripted_1": False}]


@pytest.mark.parametrize("project", ["codex"], indirect=True)
def test_codex_leaves_sandbox_only_for_call_that_person_approved(project):
    request = {"sandbox_permissions": "require_escalated", "justification": "needed"}
    calls = [("exec_command", {"cmd": f"touch {n}"} | request) for n in ("escalated", "allowed")]
    with project.start_agent(calls, *HEADLESS_ARGUMENTS[project.host]) as agent:
        decide_next_review(project, "approve")
        agent.wait(90)
    assert list_files(project) == ["escalated"]
