"""Runs the judge on live calls, with masking, a timeout, cancellation and usage counts."""

import pkgutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ValidationError

from sayso.gate._async_bridge import is_run_cancelled
from sayso.gate._evaluation import Proposal
from sayso.gate._serialization import compute_digest
from sayso.gate._storage.judge_usage import JudgeCounts, add_judge_counts
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import is_turn_cancelled
from sayso.gate.config import AgentConfig
from sayso.guard._daemon import map_concurrently, start_daemon_thread
from sayso.guard._features.text import truncate_text
from sayso.guard._masking.credentials import CredentialDetector
from sayso.guard._masking.mask import replace_spellings
from sayso.guard.conversation import Call, Case
from sayso.guard.errors import format_validation_error
from sayso.guard.judge import Judge, JudgeError, JudgeReply, JudgeRequest
from sayso.guard.judge._labelled_credentials import find_labelled_credentials
from sayso.guard.judge._request import build_request
from sayso.guard.policy import Policy
from sayso.guard.verdict import JudgeReading, Precedent, Score

MAX_OVERDUE_REQUESTS = 8
_MAX_TEXT_LENGTH = 300

type JudgeLike = Judge | str | Any
"""A `Judge`, a LangChain chat or decision model, or the `provider:name` of a chat model."""


def load_judge(judge: JudgeLike) -> Judge:
    """Return `judge` as a `Judge`. Raises `InputError` if it is not a `JudgeLike`."""
    if isinstance(judge, Judge):
        return judge
    # Resolved by name, so that the gate loads LangChain only if it is given a LangChain model.
    create_judge: Callable[[object], Judge] = pkgutil.resolve_name(
        "sayso.agent.judges:create_judge"
    )
    return create_judge(judge)


class JudgeRunner:
    """Gets readings from `judge` for `agent`. It is thread-safe."""

    def __init__(self, judge: Judge, store: Store, agent: str) -> None:
        self._judge, self._store, self._agent = judge, store, agent
        self._overdue_requests: set[Future[JudgeReply]] = set()

    def get_version(self, policy: Policy) -> str:
        """Return the digest of the model, the prompt and the guidance."""
        return compute_digest(self._judge.version, policy.guidance)[:12]

    def add_reading(self, proposal: Proposal, score: Score) -> Score:
        """Return `score` with the judge's reading, or with a failure, which prevents acting."""
        evidence = score.evidence
        try:
            reading = self._read_case(
                proposal.case,
                proposal.config,
                proposal.later_calls,
                evidence.precedents,
                partial(is_turn_cancelled, self._store, proposal.thread),
            )
            evidence = evidence.model_copy(update={"judge": reading})
        except JudgeError as error:
            # A client's error can quote its API key, and reviewers and the audit see `failure`.
            placeholders = dict.fromkeys(find_labelled_credentials(str(error)), "[secret]")
            cause = replace_spellings(str(error), placeholders)
            failure = _format_line(f"The judge gave no reading: {cause}")
            evidence = evidence.model_copy(update={"failures": (*evidence.failures, failure)})
        return Score(p_allow=score.p_allow, evidence=evidence)

    def read_cases(self, cases: Sequence[Case], config: AgentConfig) -> list[JudgeReading | None]:
        """Judge masked cases outside any thread, concurrently. A failure gives None."""

        def read_case(case: Case) -> JudgeReading | None:
            try:
                return self._read_case(case, config)
            except JudgeError:
                return None

        return map_concurrently(read_case, cases)

    def count_skipped_call(self) -> None:
        """Count a call for which the cascade did not need the judge."""
        add_judge_counts(self._store, self._agent, JudgeCounts(skipped=1))

    def _read_case(
        self,
        case: Case,
        config: AgentConfig,
        later_calls: Sequence[Call] = (),
        precedents: Sequence[Precedent] = (),
        is_thread_cancelled: Callable[[], bool] = lambda: False,
    ) -> JudgeReading:
        detector, tool = (
            CredentialDetector([config.input_schemas]),
            config.tools.get(case.call.tool),
        )
        request = build_request(
            case, tool.description if tool else "", later_calls, precedents, config.policy, detector
        )
        request = replace(request, is_cancelled=lambda: is_run_cancelled() or is_thread_cancelled())
        if request.is_cancelled():
            raise JudgeError("the turn was cancelled")
        if len(self._overdue_requests) >= MAX_OVERDUE_REQUESTS:
            raise JudgeError(f"{MAX_OVERDUE_REQUESTS} earlier requests timed out and still run")
        try:
            reading = self._request_reading(request, self.get_version(config.policy))
        except JudgeError as error:
            self._count_call(error, has_failed=True)
            raise
        self._count_call(reading, has_failed=False)
        return reading

    def _request_reading(self, request: JudgeRequest, version: str) -> JudgeReading:
        """Call the judge in a daemon thread. Every failure is raised as `JudgeError`."""
        timed_out = threading.Event()
        timed_request = replace(
            request, is_cancelled=lambda: timed_out.is_set() or request.is_cancelled()
        )
        future = start_daemon_thread(partial(self._judge.judge_call, timed_request))
        if not wait([future], request.timeout_seconds).done:
            timed_out.set()
            self._overdue_requests.add(future)
            future.add_done_callback(self._overdue_requests.discard)
            raise JudgeError(f"it did not answer in {request.timeout_seconds:g} s")
        if (error := future.exception()) is not None:
            if isinstance(error, JudgeError):
                raise error
            raise JudgeError(f"{type(error).__name__}: {error}") from error
        return _convert_reply(future.result(), version)

    def _count_call(self, usage: JudgeReading | JudgeError, *, has_failed: bool) -> None:
        counts = JudgeCounts(1, int(has_failed), 0, usage.input_tokens, usage.output_tokens)
        add_judge_counts(self._store, self._agent, counts)


def _convert_reply(reply: object, version: str) -> JudgeReading:
    if not isinstance(reply, JudgeReply):
        raise JudgeError(f"`judge_call` must return a `JudgeReply`; got {type(reply).__name__}")
    try:
        return JudgeReading(
            judge=version,
            probability=reply.probability,
            reason=_format_line(str(reply.reason)),
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
        )
    except ValidationError as error:
        raise JudgeError(format_validation_error(error)) from None


def _format_line(text: str) -> str:
    return truncate_text(" ".join(text.split()), _MAX_TEXT_LENGTH)
