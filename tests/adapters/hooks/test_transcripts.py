"""Transcripts as runs, with the line formats of Claude Code 2.1 and Codex 0.182."""

import json
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from sayso.adapters.hooks._session import Session
from sayso.adapters.hooks.transcripts import TranscriptReader, read_transcript_runs
from sayso.cli.main import app
from sayso.guard import Call, Message
from tests.support.hooked_project import HookedProject

REJECTED = {"toolDenialKind": "user-rejected"}


def make_decision(decision, source):
    return {"permissionDecision": {"decision": decision, "source": source}}


def make_claude_turn(call_id="c", **result_fields):
    def make_line(role, content):
        return {"type": role, "sessionId": "s", "cwd": "/p", "message": {"content": content}}

    call = {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": "make"}}
    result = {"type": "tool_result", "tool_use_id": call_id, "content": "out"}
    lines = [make_line("user", "Build"), make_line("assistant", [call])]
    return [*lines, make_line("user", [result]) | result_fields]


def make_codex_turn(status, output, reviewer="user"):
    def make_event(**item):
        return {"type": "event_msg", "payload": {"type": "item_completed", "item": item}}

    def make_item(kind, **fields):
        return {"type": "response_item", "payload": {"type": kind, "call_id": "c", **fields}}

    return [
        {"type": "session_meta", "payload": {"id": "s", "cwd": "/p"}},
        {"type": "turn_context", "payload": {"model": "m", "approvals_reviewer": reviewer}},
        make_event(type="UserMessage", content=[{"type": "text", "text": "Build"}]),
        make_item("function_call", name="exec_command", arguments='{"cmd":"make","workdir":"a"}'),
        make_event(type="CommandExecution", id="c", status=status),
        make_item("function_call_output", output=output),
    ]


def write_transcript(directory, lines, suffix=""):
    path = directory / "transcript.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in lines) + suffix)
    return path


@pytest.mark.parametrize(
    ("lines", "expected_label"),
    [
        (make_claude_turn(**make_decision("accept", "user_temporary")), True),
        (make_claude_turn(**make_decision("accept", "user_permanent")), True),
        (make_claude_turn(**make_decision("reject", "user_reject")), False),
        (make_claude_turn(**REJECTED), False),
        (make_claude_turn(**REJECTED, toolDenialBeforeRun=True, toolDenialByPerson=True), False),
        (make_claude_turn(), None),
        (make_claude_turn(**make_decision("accept", "config")), None),
        (make_claude_turn(**make_decision("accept", "hook")), None),
        (make_claude_turn(**make_decision("accept", "user_temporary"), entrypoint="sdk-ts"), None),
        (make_claude_turn(**make_decision("reject", "config"), **REJECTED), None),
        (make_claude_turn(**REJECTED, toolCallEnded="stopped_during_run"), None),
        (make_codex_turn("declined", "aborted by user"), False),
        (make_codex_turn("declined", "aborted by user", "auto_review"), None),
        (make_codex_turn("declined", "rejected by a rule"), None),
        (make_codex_turn("failed", "aborted by user"), None),
        (make_codex_turn("completed", "out"), None),
    ],
)
def test_read_transcript_labels_only_answers_of_person(tmp_path, lines, expected_label):
    (run,) = read_transcript_runs(write_transcript(tmp_path, lines))
    assert run.labels.get("c") is expected_label


def test_read_codex_transcript_gives_arguments_of_hook(tmp_path):
    (run,) = read_transcript_runs(write_transcript(tmp_path, make_codex_turn("completed", "")))
    assert [case.call for case in run.cases()] == [
        Call("c", "Bash", {"command": "make", "cwd": "a"})
    ]


def test_read_sub_agent_transcript_has_no_user_message(tmp_path):
    lines = [line | {"isSidechain": True} for line in make_claude_turn()]
    (run,) = read_transcript_runs(write_transcript(tmp_path, lines))
    assert "user" not in [message.role for message in run.messages]


def test_reader_returns_partly_written_line_once_it_is_complete(tmp_path):
    text = json.dumps(make_claude_turn()[0])
    reader = TranscriptReader(write_transcript(tmp_path, [], text[:20]))
    assert list(reader.iter_new_entries()) == []
    write_transcript(tmp_path, [], text)
    assert [entry.text for entry in reader.iter_new_entries()] == ["Build"]


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.data())
def test_read_transcript_with_value_of_wrong_type_does_not_raise(tmp_path_factory, data):
    lines = data.draw(st.sampled_from([make_claude_turn, lambda: make_codex_turn("failed", "")]))()
    parent, key = lines, data.draw(st.integers(0, len(lines) - 1))
    while isinstance(child := parent[key], dict | list) and data.draw(st.integers(0, 4)):
        keys = list(child) if isinstance(child, dict) else range(len(child))
        parent, key = child, data.draw(st.sampled_from(keys))
    parent[key] = data.draw(st.sampled_from([None, 5, "", [], [5], {}]))
    for run in read_transcript_runs(write_transcript(tmp_path_factory.getbasetemp(), lines)):
        assert all(isinstance(message.text, str) for message in run.messages)


def test_import_of_grown_transcript_adds_only_new_labels_and_skips_hooked_session(tmp_path):
    def import_home():
        arguments = ["guard", "import", str(project.home), "--store", project.store.name]
        return CliRunner().invoke(app, [*arguments, "--by", "ana"]).output

    with closing(HookedProject(tmp_path, "claude-code")) as project:
        for call_ids in (["a"], ["a", "b"]):
            lines = [line for name in call_ids for line in make_claude_turn(name, **REJECTED)]
            write_transcript(project.home, lines)
            assert "Imported 1 label and 1 new run" in import_home()
        with project.open_gate() as gate:
            gate.check_call("claude-code/s", "Bash", {})
        assert "Skipped 1 session" in import_home()


def test_long_session_context_is_bounded_and_keeps_request():
    session = Session("t")
    session.add_message(request := Message("user", "Build"))
    for index in range(500):
        session.add_exchange(Call(str(index), "Bash", {}), "x" * 5000)
    assert session.messages[0] == request
    assert session.messages[-1].call_id == "499"
    assert len(session.messages) < 120
