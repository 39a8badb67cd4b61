"""Reads the routing inputs of every call outside forks that reached the guard."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from pydantic_core import from_json

import sayso.guard
from sayso.audit._options import ProgressCallback
from sayso.audit._thread_log import ThreadLog
from sayso.gate._evaluation import rebuild_case
from sayso.gate._storage.audit_queries import count_calls, iter_live_verdict_bodies
from sayso.gate._storage.store import Store
from sayso.gate.errors import ThreadDamaged
from sayso.guard._route_selection import calibrate_reading, find_judge_denial
from sayso.guard.policy.costs import Route
from sayso.guard.verdict import Evidence, RoutingInputs


class JudgeScore(NamedTuple):
    """A judge's calibrated reading. `has_denying_evidence` if no certificate lets it act."""

    p_allow: float
    has_denying_evidence: bool


class ScannedCall(NamedTuple):
    """`args` are the model's, with defaults. `has_denying_evidence` if failed or unfamiliar.

    `p_allow` is the scorer's. `judge_score` is set if a judge's reading routed the call.
    """

    id: str
    thread: str
    step: int
    config_version: str
    tool: str
    args: dict[str, Any]
    route: Route
    p_allow: float | None
    has_denying_evidence: bool
    routing_inputs: RoutingInputs
    is_granted: bool
    judge_score: JudgeScore | None = None


def iter_guard_routed_calls(store: Store, progress: ProgressCallback) -> Iterator[ScannedCall]:
    """Bodies are parsed as plain JSON, because validating their evidence would dominate."""
    with store.read() as db:
        total = count_calls(db)
        for done, (thread, step, body) in enumerate(iter_live_verdict_bodies(db)):
            try:
                record = from_json(body)
                verdict = record["verdict"]
                evidence = verdict.get("evidence", ())
                call = ScannedCall(
                    id=record["call"],
                    thread=thread,
                    step=step,
                    config_version=record["setup"],
                    tool=record["tool"],
                    args=record["args"] | record.get("defaults", {}),
                    route=verdict["route"],
                    p_allow=verdict.get("p_allow"),
                    has_denying_evidence="unfamiliar" in evidence or "failures" in evidence,
                    routing_inputs=record.get("grounds", {}),
                    is_granted="grant" in verdict,
                )
                if judge_inputs := call.routing_inputs.get("judge"):
                    call = call._replace(
                        p_allow=judge_inputs["scorer_p_allow"],
                        judge_score=_compute_judge_score(call, Evidence.model_validate(evidence)),
                    )
            except ValueError, KeyError, TypeError:
                cause = "the record cannot be parsed as a verdict"
                raise ThreadDamaged(thread, step, cause) from None
            if not record.get("turned_back"):
                yield call
            if not done % 1000:
                progress(done, total)


def iter_rescored_calls(
    store: Store, guard: sayso.guard.Guard, progress: ProgressCallback
) -> Iterator[ScannedCall]:
    """Yield the same calls with the scores of `guard`. Each keeps its recorded `route`."""
    for thread, group in groupby(
        iter_guard_routed_calls(store, progress), key=lambda call: call.thread
    ):
        log, calls = ThreadLog.read(store, thread), list(group)
        messages = {step: message.to_guard_message() for step, message in log.messages.items()}
        records = [log.calls[call.id].record for call in calls]
        user = log.thread.user
        cases = (rebuild_case(r, messages, store.get_config(r.setup), user=user) for r in records)
        for call, record, score in zip(calls, records, guard.scorer.scores(cases), strict=True):
            recorded = record.verdict.evidence
            failures = score.evidence.failures + recorded.failures
            evidence = score.evidence.model_copy(
                update={"failures": failures, "judge": recorded.judge}
            )
            yield call._replace(
                p_allow=score.p_allow,
                has_denying_evidence=bool(evidence.unfamiliar or failures),
                judge_score=_compute_judge_score(call, evidence),
            )


def _compute_judge_score(call: ScannedCall, evidence: Evidence) -> JudgeScore | None:
    if evidence.judge is None or "judge" not in call.routing_inputs:
        return None
    p_allow = calibrate_reading(evidence.judge.probability, call.routing_inputs["judge"])
    return JudgeScore(p_allow, find_judge_denial(evidence) is not None)
