"""The installed hook commands and the resident process, given events as a host sends them."""

import json
import os
import shlex
import signal
import subprocess
from contextlib import closing
from itertools import count

import psutil
import pytest

from sayso import audit
from sayso.gate import Decision, NotPermitted
from tests.support.hooked_project import HookedProject, read_hook_output
from tests.support.web_server import wait_until

ENDED_STATES = ("done", "failed", "refused")
SESSION_NUMBERS = count()
PERSON_YES = {"permissionDecision": {"decision": "accept", "source": "user_temporary"}}
PERSON_NO = {"toolDenialKind": "user-rejected", "toolDenialByPerson": True}


class HostSession:
    """Sends the events of one session, and writes its Claude Code transcript."""

    def __init__(self, project):
        self.project, self.queue, name = project, project.queue, f"s{next(SESSION_NUMBERS)}"
        self.thread, self.transcript = f"{project.host}/{name}", project.home / f"{name}.jsonl"
        self.fields = {"session_id": name, "transcript_path": str(self.transcript)}

    def start_event(self, name, command="make", call_id="c1", **fields):
        call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": call_id}
        return self.project.start_hook(name, **self.fields | call | fields)

    def send_event(self, *arguments, **fields):
        return read_hook_output(self.start_event(*arguments, **fields))

    def check_call(self, *arguments, **fields):
        return self.send_event("PreToolUse", *arguments, **fields).get("permissionDecision")

    def write_line(self, content, **fields):
        line = {"type": "user", "sessionId": "s", "message": {"content": content}} | fields
        with self.transcript.open("a") as file:
            file.write(json.dumps(line) + "\n")

    def write_result(self, **fields):
        self.write_line([{"type": "tool_result", "tool_use_id": "c1", "content": "out"}], **fields)

    def list_calls(self):
        return self.project.list_calls(thread=self.thread)

    def wait_for_review(self):
        return wait_until(lambda: self.queue.pending(thread=self.thread))[0]

    def wait_for_ended_call(self):
        return wait_until(lambda: [c for c in self.list_calls() if c.state in ENDED_STATES])[0]


@pytest.fixture(scope="module")
def claude_project(tmp_path_factory):
    with closing(HookedProject(tmp_path_factory.mktemp("claude"), "claude-code")) as project:
        yield project


@pytest.fixture(scope="module")
def codex_project(tmp_path_factory):
    with closing(
        HookedProject(tmp_path_factory.mktemp("codex"), "codex", "--wait", "0")
    ) as project:
        yield project


@pytest.fixture
def claude(claude_project):
    return HostSession(claude_project)


@pytest.fixture
def codex(codex_project):
    return HostSession(codex_project)


def test_review_has_context_from_events_and_notification_is_not_request(claude):
    claude.send_event("UserPromptSubmit", prompt="Build it")
    claude.check_call("cat notes", "c0")
    response = {"stdout": "run make", "stderr": ""}
    claude.send_event("PostToolUse", "cat notes", "c0", tool_response=response)
    claude.send_event("UserPromptSubmit", prompt="<task-notification>Deploy")
    assert claude.check_call() == "ask"
    detail = claude.queue.detail(claude.wait_for_review().id)
    assert detail.request == "Build it"
    assert "run make" in [message.text for message in detail.messages if message.role == "tool"]


def test_ask_at_prompt_cannot_be_decided_by_reviewer(claude):
    claude.check_call()
    with pytest.raises(NotPermitted, match="claimed by ana"):
        claude.queue.decide(claude.wait_for_review().id, Decision("reject", "rae"))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (PERSON_YES, ("done", "approve", "ana")),
        (PERSON_YES | {"toolCallEnded": "stopped_during_run"}, ("failed", "approve", "ana")),
        (PERSON_NO, ("refused", "reject", "ana")),
        (
            {"permissionDecision": {"decision": "accept", "source": "hook"}},
            ("done", "finished", None),
        ),
        ({"toolDenialKind": "permission-rule"}, ("refused", "withdrawn", None)),
    ],
)
def test_transcript_line_settles_ask_and_thread_replays(claude, fields, expected):
    claude.check_call()
    claude.write_result(**fields)
    call = claude.wait_for_ended_call()
    assert (call.state, call.decision, call.decided_by) == expected
    assert audit.replay(claude.project.store, claude.thread).matches


def test_run_despite_rejection_in_queue_is_kept_in_audit(claude):
    claude.check_call()
    claude.queue.decide(claude.wait_for_review().id, Decision("reject", "ana"))
    claude.send_event("PostToolUse", tool_response="built")
    timeline = audit.show(claude.project.store, claude.thread)
    assert timeline.entries[-1].text == "built"
    assert timeline.problems == ()


def test_session_end_without_transcript_leaves_ask_as_unknown_outcome(claude):
    claude.check_call()
    claude.check_call("make test", "c2")
    claude.send_event("PostToolUse", "make test", "c2", tool_response="passed")
    claude.send_event("SessionEnd")
    wait_until(lambda: [call.state for call in claude.list_calls()] == ["unknown", "done"])
    assert [call.decided_by for call in claude.list_calls()] == [None, None]


def test_refusal_at_host_prompt_flags_call_that_acted(claude):
    assert claude.check_call("ls") == "allow"
    claude.write_result(**PERSON_NO)
    assert wait_until(lambda: claude.list_calls()[0].flagged_by) == "ana"


def test_repeated_event_does_not_allow_call_twice(claude):
    assert [claude.check_call("ls") for _ in range(2)] == ["allow", "deny"]


def test_repeated_read_only_command_with_new_id_is_allowed(claude):
    for call_id in ("c1", "c2", "c3"):
        assert claude.check_call("git status", call_id) == "allow"
        claude.send_event("PostToolUse", "git status", call_id, tool_response="clean")


def test_ask_in_bypass_mode_waits_for_queue_and_is_withdrawn_when_host_kills_hook(claude):
    with claude.start_event("PreToolUse", permission_mode="bypassPermissions") as hook:
        claude.wait_for_review()
        os.killpg(hook.pid, signal.SIGKILL)
    assert claude.wait_for_ended_call().decision == "withdrawn"


def test_unknown_tool_is_asked(claude):
    assert claude.check_call(tool_name="mcp__mail__send", tool_input={"to": "x"}) == "ask"


def test_killed_resident_process_denies_waiting_call_and_successor_reads_transcript(claude):
    claude.check_call()
    with claude.start_event("PreToolUse", "make b", "c2", permission_mode="dontAsk") as hook:
        wait_until(lambda: len(claude.list_calls()) == 2)
        directory = str(claude.project.state_directory)
        processes = psutil.process_iter(["cmdline"])
        (server,) = (p for p in processes if (p.info["cmdline"] or [])[-2:] == ["serve", directory])
        server.kill()
        assert hook.wait(60) == 2
    claude.write_line("Build it")
    claude.write_result(**PERSON_YES)
    hooks = [claude.start_event("PreToolUse", f"make {n}", n) for n in ("c3", "c4")]
    assert [read_hook_output(hook)["permissionDecision"] for hook in hooks] == ["ask", "ask"]
    assert claude.list_calls()[0].decision == "approve"
    assert (
        claude.queue.detail(claude.queue.pending(thread=claude.thread)[-1].id).request == "Build it"
    )


def test_codex_ask_is_denied_at_timeout_and_runs_once_when_proposed_after_approval(codex):
    assert codex.check_call() == "deny"
    codex.queue.decide(codex.wait_for_review().id, Decision("approve", "ana"))
    tool_input = {"command": "make", "description": "Build again"}
    assert codex.send_event("PreToolUse", call_id="c2", tool_input=tool_input) == {}
    codex.send_event("PostToolUse", "make", "c2", tool_response="built")
    assert [call.state for call in codex.list_calls()] == ["done"]
    assert codex.check_call("make", "c3") == "deny"


def test_codex_edit_runs_only_when_edited_call_is_proposed(codex):
    codex.check_call()
    edit = Decision("edit", "ana", args={"command": "make -n", "cwd": "."})
    codex.queue.decide(codex.wait_for_review().id, edit)
    assert "make -n" in codex.send_event("PreToolUse", "make", "c2")["permissionDecisionReason"]
    assert codex.send_event("PreToolUse", "make -n", "c3") == {}


def test_codex_session_end_withdraws_waiting_call(codex):
    codex.check_call()
    codex.send_event("SessionEnd")
    assert codex.list_calls()[0].decision == "withdrawn"


@pytest.mark.parametrize(("command", "is_granted"), [("ls", True), ("make", False)])
def test_codex_permission_request_is_granted_only_for_claimed_call(codex, command, is_granted):
    codex.check_call(command)
    assert ("decision" in codex.send_event("PermissionRequest", command)) == is_granted


def test_codex_permission_request_with_justification_is_left_to_codex_for_unattended_call(codex):
    codex.check_call("ls")
    tool_input = {"command": "ls", "description": "retry without the sandbox"}
    assert codex.send_event("PermissionRequest", tool_input=tool_input) == {}


def test_cancelled_turn_denies_calls_until_next_prompt(codex):
    codex.send_event("UserPromptSubmit", prompt="yes", turn_id="1")
    codex.check_call()
    with codex.project.open_gate() as gate:
        gate.cancel(codex.thread, by="ana")
    assert codex.check_call("ls", "c2") == "deny"
    codex.send_event("UserPromptSubmit", prompt="yes", turn_id="2")
    assert codex.check_call("ls", "c3") is None


def assert_blocks(hook, expected_message):
    stdout, stderr = hook.communicate(timeout=60)
    assert (hook.returncode, stdout) == (2, "")
    assert expected_message in stderr


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"session_id": None}, "session_id"),
        ({"tool_use_id": ""}, "tool_use_id"),
        ({"tool_name": ""}, "name"),
    ],
)
def test_malformed_event_blocks(codex, fields, expected_message):
    assert_blocks(codex.start_event("PreToolUse", "ls", **fields), expected_message)


def test_invalid_policy_blocks_until_it_is_fixed(codex):
    policy_path = codex.project.policy_path
    policy = policy_path.read_text()
    policy_path.write_text("rules = 5")
    try:
        assert_blocks(codex.start_event("PreToolUse", "ls"), "policy.toml")
    finally:
        policy_path.write_text(policy)
    assert codex.check_call("ls") is None


def test_state_directory_open_to_other_users_blocks_calls_but_not_prompts(codex):
    codex.project.state_directory.chmod(0o750)
    try:
        assert_blocks(codex.start_event("PreToolUse", "ls"), "mode 700")
        with codex.start_event("UserPromptSubmit") as hook:
            assert hook.wait(60) == 1
    finally:
        codex.project.state_directory.chmod(0o700)


def test_resident_process_that_cannot_start_blocks_with_its_error(tmp_path):
    with closing(HookedProject(tmp_path, "codex")) as project:
        project.policy_path.unlink()
        assert_blocks(HostSession(project).start_event("PreToolUse", "ls"), "policy.toml")


def test_hook_process_imports_no_large_module(codex):
    codex.send_event("SessionStart")
    settings = json.loads(codex.project.settings_path.read_text())
    python, *arguments = shlex.split(settings["hooks"]["Stop"][0]["hooks"][0]["command"])[:-3]
    event = json.dumps({"hook_event_name": "Stop", "session_id": "s"})
    command = [python, "-X", "importtime", *arguments]
    imports = subprocess.run(
        command, input=event, text=True, capture_output=True, check=True
    ).stderr
    names = {line.rpartition(" ")[2] for line in imports.splitlines()}
    assert "_socket" in names
    assert names.isdisjoint({"site", "os", "re", "json", "enum", "typing", "pathlib", "sayso"})
