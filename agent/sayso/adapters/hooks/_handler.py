"""Answers a host's hook events with a gate."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from sayso.adapters.hooks._arguments import convert_tool_input, restore_tool_input
from sayso.adapters.hooks._entries import Entry, Outcome, format_result, make_prompt
from sayso.adapters.hooks._events import HookEvent, HookOutput, RequestDecision, make_denial
from sayso.adapters.hooks._outcomes import record_outcome
from sayso.adapters.hooks._session import OpenCall, Session
from sayso.adapters.hooks.config import HookConfig
from sayso.adapters.hooks.hosts import DIALOG_TOOLS, HOSTS
from sayso.adapters.hooks.transcripts import TranscriptReader
from sayso.gate import CallNotCleared, CallStatus, Gate, NotFound, format_edit_notice
from sayso.guard import Call, InputError, Message

log = logging.getLogger("sayso")

TRANSCRIPT_TIMEOUT_SECONDS = 5.0
_CLAIM_SECONDS = 3600.0
_WAIT_INTERVAL_SECONDS = 0.25
# In another mode, Claude Code's prompt may not reach a person.
_PROMPTING_MODES = (None, "default", "manual", "acceptEdits", "plan", "auto")
_NO_OUTCOME = "Outcome unknown: the host was to ask about this call, and its session has ended."


class HookHandler:
    """Handles the events of all sessions in one project. It is thread-safe."""

    def __init__(self, gate: Gate, config: HookConfig) -> None:
        self._gate, self._config, self._host = gate, config, HOSTS[config.host]
        self._sessions: dict[str, Session] = {}

    def handle_event(self, event: HookEvent, is_connected: Callable[[], bool]) -> HookOutput | None:
        """Return the reply to `event`. `is_connected` is false once the host stops waiting."""
        thread = self._host.get_thread_name(event.session_id)
        session = self._sessions.setdefault(thread, Session(thread))
        with session.lock:
            session.has_ended = event.hook_event_name == "SessionEnd"
            self._add_readers(session, event)
            if session.is_new or (
                session.open_calls and "PostToolUse" not in event.hook_event_name
            ):
                self._record_transcript_outcomes(session)
            match event.hook_event_name:
                case "UserPromptSubmit":
                    is_from_person = event.agent_id is None
                    prompt = make_prompt(
                        event.prompt, event.prompt_id, is_from_person=is_from_person
                    )
                    session.add_message(prompt)
                case "Stop" if event.last_assistant_message:
                    session.add_message(Message("assistant", event.last_assistant_message))
                case "PostToolUse" | "PostToolUseFailure":
                    self._record_tool_result(session, event)
                case "PermissionRequest":
                    return self._answer_permission_request(session, event)
                case "SessionEnd":
                    self._end_session(session)
        if event.hook_event_name == "PreToolUse":
            return self._check_and_wait(session, event, is_connected)
        return None

    def record_open_calls(self) -> None:
        """Record the outcomes that have reached a transcript, since a refusal fires no hook."""
        for thread, session in list(self._sessions.items()):
            with session.lock:
                if session.open_calls:
                    self._record_transcript_outcomes(session)
                if session.has_ended and not session.open_calls:
                    del self._sessions[thread]

    def _check_and_wait(
        self, session: Session, event: HookEvent, is_connected: Callable[[], bool]
    ) -> HookOutput | None:
        deadline, proposal = time.monotonic() + self._config.wait_seconds, self._parse_call(event)
        call = self._check_or_find_call(session, event, proposal)
        can_prompt = self._host.can_prompt and event.permission_mode in _PROMPTING_MODES
        while call.result is None:
            if not is_connected():
                self._gate.withdraw_call(call.id, "the host stopped waiting for a decision")
            elif call.attempt:
                return make_denial(f"Not run again: call {call.id} has already started.")
            elif call.review_id is None:
                with suppress(CallNotCleared):
                    return self._claim_and_allow(session, event, proposal, call)
            elif call.stage == "ask" and can_prompt and not call.is_edited:
                return self._ask_at_prompt(session, proposal, call.id, call.review_id)
            elif time.monotonic() >= deadline:
                with session.lock:
                    session.deferred_calls[call.id] = proposal
                return make_denial(
                    f"Not run yet: the call waits for review {call.review_id}. Tell the user. "
                    "Once a person has approved it, propose exactly the same call again."
                )
            call = self._gate.wait_for_decision(call.id, _WAIT_INTERVAL_SECONDS)
        content = format_result(call.result.content)
        with session.lock:
            session.add_exchange(proposal, content)
        return make_denial(content if call.state == "refused" else f"Already run. {content}")

    def _parse_call(self, event: HookEvent) -> Call:
        root = str(self._config.project)
        args = convert_tool_input(event.tool_name, event.tool_input, event.cwd or root, root)
        return Call(event.tool_use_id, event.tool_name, args)

    def _check_or_find_call(self, session: Session, event: HookEvent, call: Call) -> CallStatus:
        if not call.id:
            raise InputError("the PreToolUse event has no tool_use_id")
        with session.lock:
            for call_id, proposal in session.deferred_calls.items():
                deferred = self._gate.wait_for_decision(call_id, timeout=0)
                if deferred.tool == call.tool and call.args in (proposal.args, deferred.args):
                    del session.deferred_calls[call_id]
                    return deferred
            messages = list(session.messages)
        return self._gate.check_call(
            session.thread,
            call.tool,
            call.args,
            idempotency_key=call.id,
            messages=messages,
            user=self._config.user,
            model_name=event.model,
        )

    def _ask_at_prompt(
        self, session: Session, proposal: Call, call_id: str, review_id: str
    ) -> HookOutput:
        # The host would not hear of a decision in the queue, so reviewers are kept from making one.
        review = self._gate.queue.claim(review_id, by=self._config.user, seconds=_CLAIM_SECONDS)
        with session.lock:
            session.open_calls[proposal.id] = OpenCall(call_id, proposal)
        reason = f"sayso: {review.why}"
        return HookOutput(permission_decision="ask", permission_decision_reason=reason)

    def _claim_and_allow(
        self, session: Session, event: HookEvent, proposal: Call, call: CallStatus
    ) -> HookOutput | None:
        approved, output = Call(proposal.id, call.tool, call.args), None
        if call.is_edited and approved != proposal:
            root = str(self._config.project)
            cwd = event.cwd or root
            tool_input = restore_tool_input(call.tool, call.args, event.tool_input, cwd, root)
            if tool_input is None or not self._host.can_prompt:
                with session.lock:
                    session.deferred_calls[call.id] = proposal
                return make_denial(
                    f"{format_edit_notice(call)}Not run yet. Propose exactly that call to run it."
                )
            output = HookOutput(
                permission_decision="allow",
                updated_input=tool_input,
                additional_context=format_edit_notice(call),
            )
        elif self._host.can_prompt and call.tool not in DIALOG_TOOLS:
            output = HookOutput(permission_decision="allow")
        timeout = self._gate.config.policy.get_tool_policy(call.tool).timeout_seconds
        self._gate.claim_call(call.id, timeout=timeout or _CLAIM_SECONDS)
        with session.lock:
            session.open_calls[proposal.id] = OpenCall(call.id, approved)
        return output

    def _answer_permission_request(self, session: Session, event: HookEvent) -> HookOutput | None:
        """Skip Codex's prompt for a claimed call that a person approved.

        A call that acted unattended must also ask for nothing more than was checked, such as
        leaving the sandbox.
        """
        request = self._parse_call(event)
        request_keys = set(event.tool_input) if isinstance(event.tool_input, dict) else set()
        for open_call in session.open_calls.values():
            checked = open_call.proposal
            if checked.tool == request.tool and checked.args.items() <= request.args.items():
                call = self._gate.get_call(open_call.id)
                is_covered = call.last_review_id is not None or request_keys <= checked.args.keys()
                if call.state == "started" and is_covered:
                    return HookOutput(
                        hook_event_name="PermissionRequest", decision=RequestDecision()
                    )
        return None

    def _record_tool_result(self, session: Session, event: HookEvent) -> None:
        proposal, outcome = self._parse_call(event), event.get_outcome()
        session.add_exchange(proposal, outcome.text)
        if (call := self._find_call(session, proposal.id)) is None:
            return
        if call.state == "waiting" and self._host.can_prompt:
            # Only the transcript says who answered the prompt, and its line is written later.
            deadline = time.monotonic() + TRANSCRIPT_TIMEOUT_SECONDS
            session.open_calls[proposal.id] = OpenCall(call.id, proposal, outcome, deadline)
        else:
            self._record_outcome(call, outcome)
            session.open_calls.pop(proposal.id, None)

    def _find_call(self, session: Session, host_id: str) -> CallStatus | None:
        if open_call := session.open_calls.get(host_id):
            return self._gate.get_call(open_call.id)
        return self._gate.find_call(session.thread, host_id)

    def _add_readers(self, session: Session, event: HookEvent) -> None:
        if (path := event.transcript_path) is None:
            return
        paths = [path]
        if event.agent_id and self._host.can_prompt:
            paths.append(path.with_suffix("") / "subagents" / f"agent-{event.agent_id}.jsonl")
        for path in paths:
            session.readers.setdefault(path, TranscriptReader(path, str(self._config.project)))

    def _record_transcript_outcomes(self, session: Session) -> None:
        """Record the outcomes of open calls. A new session also takes its earlier context."""
        is_new, session.is_new = session.is_new, False
        for path, reader in session.readers.items():
            try:
                for entry in reader.iter_new_entries():
                    if is_new:
                        self._restore_entry(session, entry)
                    elif isinstance(entry, Outcome) and entry.call_id in session.open_calls:
                        open_call = session.open_calls[entry.call_id]
                        session.add_exchange(open_call.proposal, entry.text)
                        open_call.reported, open_call.deadline = entry, 0.0
            except OSError as error:
                log.warning("Cannot read the transcript %s: %s", path, error)
        for host_id, open_call in list(session.open_calls.items()):
            if open_call.deadline <= time.monotonic():
                # After a `StoreError` the call stays open, so the next poll retries it.
                with suppress(NotFound):
                    self._close_open_call(open_call)
                del session.open_calls[host_id]

    def _restore_entry(self, session: Session, entry: Entry) -> None:
        """Apply an entry from before this process started."""
        if isinstance(entry, Message):
            session.add_message(entry)
            return
        proposal = session.find_proposal(entry.call_id)
        session.add_message(Message("tool", entry.text, (), entry.call_id))
        call = self._gate.find_call(session.thread, entry.call_id)
        if call is None or call.result is not None:
            return
        # Codex records a hook's denial like the output of a tool.
        was_denied = entry.status == "denied" or not self._host.can_prompt
        if call.attempt or not was_denied or entry.answer is not None:
            self._record_outcome(call, entry)
        elif proposal is not None:
            session.deferred_calls[call.id] = proposal

    def _record_outcome(self, call: CallStatus, outcome: Outcome) -> None:
        record_outcome(self._gate, call, outcome, self._config.user)

    def _close_open_call(self, open_call: OpenCall) -> None:
        """A claimed call without a result becomes an unknown outcome when its claim expires."""
        call = self._gate.get_call(open_call.id)
        if open_call.reported:
            self._record_outcome(call, open_call.reported)
        else:
            self._gate.report_unclaimed_run(call.id, _NO_OUTCOME)

    def _end_session(self, session: Session) -> None:
        for call in session.open_calls.values():
            call.deadline = min(call.deadline, time.monotonic() + TRANSCRIPT_TIMEOUT_SECONDS)
        while session.deferred_calls:
            call_id, _ = session.deferred_calls.popitem()
            self._gate.withdraw_call(call_id, "the host did not propose the call again")
