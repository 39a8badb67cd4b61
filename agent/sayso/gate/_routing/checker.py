"""Validates each proposed call, matches rules, asks the evaluator, and stores the verdict."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sayso.gate._call_status import (
    close_call_with_result,
    flush_and_get_call_status,
    get_call_status,
    make_refusal_record,
)
from sayso.gate._digests import compute_call_digest, compute_turn_id
from sayso.gate._evaluation import CallEvaluator, Evaluation, Proposal, build_case
from sayso.gate._grants.matching import GrantFinder, GrantQuery
from sayso.gate._reviews.cancellation import cancel_turn
from sayso.gate._reviews.lifecycle import open_review
from sayso.gate._reviews.restoration import is_turn_older_than_restore, mark_open_calls_unknown
from sayso.gate._routing.transcript import Transcript
from sayso.gate._serialization import to_json
from sayso.gate._storage.calls import (
    CallRow,
    find_call,
    insert_call,
    list_edited_or_unsuccessful_calls,
    list_unsuccessful_calls,
)
from sayso.gate._storage.event_log import ThreadTransaction, begin_thread_transaction
from sayso.gate._storage.samples import insert_sample
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import get_thread_user, is_turn_cancelled
from sayso.gate._usage.meter import UsageMeter
from sayso.gate._validation.arguments import Arguments, InvalidArguments
from sayso.gate._validation.tool_registry import ToolSnapshot
from sayso.gate.calls import CallStatus
from sayso.gate.config import AgentConfig
from sayso.gate.events import Judged
from sayso.gate.records import INVALID_CALL_PREFIX, ContextRanges, VerdictRecord
from sayso.gate.running_call import RUNNING_CALL
from sayso.guard._daemon import map_concurrently
from sayso.guard._permission import Permission
from sayso.guard._route_selection import build_verdict
from sayso.guard._usage.metering import MeteredCall
from sayso.guard.conversation import Call
from sayso.guard.policy.context import RuleContext
from sayso.guard.policy.rules import Rule, yields_to_grants
from sayso.guard.verdict import Evidence, RoutingInputs, Score, Verdict

log = logging.getLogger("sayso")


@dataclass(slots=True)
class _VerdictDraft:
    """A verdict that is not stored yet. `is_unscored` if the call never reached the evaluator."""

    call_id: str
    position: int
    tool: str
    arguments: Arguments
    evaluation: Evaluation
    is_unscored: bool = False
    metered: MeteredCall | None = None


@dataclass(frozen=True, slots=True)
class CallChecker:
    """Checks calls under one `config`, whose tools and policy are those of `snapshot`."""

    store: Store
    config: AgentConfig
    snapshot: ToolSnapshot
    evaluator: CallEvaluator
    meter: UsageMeter
    allow_forks: bool
    source: str | None = None
    grant_finder: GrantFinder | None = None

    def check_calls(
        self, thread: str, transcript: Transcript, call_ids: Mapping[int, str]
    ) -> tuple[list[CallStatus], list[Judged]]:
        """Check the calls in `call_ids`, by position. Return their statuses and new verdicts."""
        turn = _get_turn_id(transcript)
        with self.store.read() as db:
            user = get_thread_user(db, thread)

        def draft_verdict(item: tuple[int, str]) -> _VerdictDraft:
            return self._draft_verdict(thread, user, turn, transcript, *item)

        if self.evaluator.has_judge:
            self._end_stale_cancellation(thread, transcript)
            drafts = map_concurrently(draft_verdict, call_ids.items())
        else:
            drafts = list(map(draft_verdict, call_ids.items()))
        # The claim that precedes an effect flushes its verdict too.
        flush = any(draft.evaluation.verdict.route != "act" for draft in drafts)
        with begin_thread_transaction(
            self.store,
            thread,
            {"agent": self.config.agent, "source": self.source},
            flush=flush,
            allow_forks=self.allow_forks,
        ) as transaction:
            # Another process may have stored a verdict while these were computed.
            drafts = [draft for draft in drafts if not find_call(transaction.db, draft.call_id)]
            calls = (
                self._store_transcript_and_verdicts(transaction, turn, transcript, drafts)
                if drafts
                else {}
            )
            statuses = [
                get_call_status(transaction.db, calls[call_id])
                if call_id in calls
                else flush_and_get_call_status(transaction, call_id)
                for call_id in call_ids.values()
            ]
        events = [Judged(d.call_id, d.tool, d.arguments.args, d.evaluation.verdict) for d in drafts]
        return statuses, events

    def _end_stale_cancellation(self, thread: str, transcript: Transcript) -> None:
        """Store any new user message now, because the judge does not start in a cancelled turn."""
        if is_turn_cancelled(self.store, thread):
            with begin_thread_transaction(self.store, thread, allow_forks=self.allow_forks) as txn:
                transcript.append_new_messages(txn)

    def _draft_verdict(
        self, thread: str, user: str, turn: str, transcript: Transcript, position: int, call_id: str
    ) -> _VerdictDraft:
        reply, policy = transcript.records[-1], self.config.policy
        call = reply.calls[position]

        def draft_refusal(arguments: Arguments, why: str) -> _VerdictDraft:
            evaluation = Evaluation(Verdict(route="block", why=why))
            return _VerdictDraft(
                call_id, position, call.tool, arguments, evaluation, is_unscored=True
            )

        try:
            if problem := reply.notes.get("invalid", {}).get(call.id):
                raise InvalidArguments(problem)
            arguments = self.snapshot.tools.validate_arguments(call.tool, call.args)
        except InvalidArguments as error:
            return draft_refusal(Arguments({}, {}, {}), f"{INVALID_CALL_PREFIX}{error}")
        was_rejected, has_failed = self._was_rejected_or_failed_in_turn(
            thread, turn, call.tool, arguments
        )
        if was_rejected:
            why = "This call was already rejected or edited in this turn."
            return draft_refusal(arguments, why)
        rule_context = self._create_rule_context(call_id, call.tool, user)
        rule = policy.rule_for(call.tool, arguments.full_args, rule_context)
        if yields_to_grants(rule) or (rule and rule.action == "allow"):
            if has_failed and not policy.get_tool_policy(call.tool).idempotent:
                reason = "the same call just failed, and may have taken effect"
                rule = Rule(tool=call.tool, action="ask", reason=reason)
            elif completion := reply.notes.get("completion"):
                reason = f"the model's reply may be incomplete: {completion['cause']}"
                rule = Rule(tool=call.tool, action="ask", reason=reason)
        query = GrantQuery(call_id, thread, user, self.config, call.tool, arguments.full_args)
        grant = (
            self.grant_finder.find_grant(query)
            if self.grant_finder and yields_to_grants(rule)
            else None
        )
        if grant:
            rule = Rule(tool=call.tool, action="allow")
        mask = self.config.create_mask()
        case = build_case(transcript.guard_messages, position, arguments.args, policy, mask, user)
        case = self.config.add_traits(case)
        later_calls = transcript.guard_messages[-1].calls[position + 1 :]
        evaluation = self._evaluate_with_ask_fallback(
            Proposal(call_id, thread, case, rule, self.config, later_calls)
        )
        if grant:
            evaluation = grant.apply_to_evaluation(evaluation)
        if rule_context.facts:
            inputs: RoutingInputs = {**evaluation.routing_inputs, "facts": rule_context.facts}
            evaluation = replace(evaluation, routing_inputs=inputs)
        metered = MeteredCall.from_call(
            Call(call_id, call.tool, arguments.full_args),
            *(policy, self.config.agent, thread, user, transcript.guard_messages),
        )
        return _VerdictDraft(call_id, position, call.tool, arguments, evaluation, metered=metered)

    def _create_rule_context(self, call_id: str, tool: str, user: str) -> RuleContext:
        formats, facts = self.config.get_formats(tool), self.evaluator.get_recorded_facts(call_id)
        if facts is None:
            return RuleContext(user, formats)
        return RuleContext.from_record(user, formats, facts)

    def _was_rejected_or_failed_in_turn(
        self, thread: str, turn: str, tool: str, arguments: Arguments
    ) -> tuple[bool, bool]:
        """Return whether the same call was rejected or edited in `turn`, and whether it failed."""
        digests = {compute_call_digest(tool, arguments.args)}
        with self.store.read() as db:
            if arguments.raw_args != arguments.args:
                # The same input can validate to other values, such as a generated id.
                earlier = list_unsuccessful_calls(db, thread, turn, tool)
                digests |= {
                    c.digest
                    for c in earlier
                    if Arguments.from_call_row(c).raw_args == arguments.raw_args
                }
            repeats = [
                (call, digest)
                for digest in digests
                for call in list_edited_or_unsuccessful_calls(db, thread, turn, digest)
            ]
        was_rejected = any(
            call.digest != digest or (call.state == "refused" and call.review is not None)
            for call, digest in repeats
        )
        return was_rejected, any(call.state == "failed" for call, _ in repeats)

    def _evaluate_with_ask_fallback(self, proposal: Proposal) -> Evaluation:
        """If the evaluator raises, the call is at least asked, even under an allow rule."""
        tool = proposal.case.call.tool
        try:
            return self.evaluator.evaluate_call(proposal)
        except Exception as error:
            log.exception("The guard failed on a call of %s", tool)
            failure = f"the guard raised {type(error).__name__}: {error}"[:300]
        rule = None if proposal.rule and proposal.rule.action == "allow" else proposal.rule
        score = Score(evidence=Evidence(failures=(failure,)))
        verdict = build_verdict(tool, rule, score, self.config.policy, Permission.deny(failure))
        return Evaluation(verdict, {"failed": failure})

    def _store_transcript_and_verdicts(
        self,
        transaction: ThreadTransaction,
        turn: str,
        transcript: Transcript,
        drafts: list[_VerdictDraft],
    ) -> dict[str, CallRow]:
        """Store `drafts`, and return by id the calls that are cleared and need no second read."""
        context = transcript.append_new_messages(transaction)
        metered_calls = [(draft.metered, draft.evaluation) for draft in drafts if draft.metered]
        self.meter.lock_counters(transaction, metered_calls)
        calls = [
            self._store_and_apply_verdict(transaction, turn, context, draft) for draft in drafts
        ]
        parent_call = RUNNING_CALL.get()
        if transaction.cancelled_by is not None:
            cancel_turn(transaction, transaction.cancelled_by)
        elif is_turn_older_than_restore(
            transaction, context, parent_call.id if parent_call else None
        ):
            mark_open_calls_unknown(transaction)
        else:
            return {call.id: call for call in calls if call.state == "cleared"}
        return {}

    def _store_and_apply_verdict(
        self,
        transaction: ThreadTransaction,
        turn: str,
        context: ContextRanges,
        draft: _VerdictDraft,
    ) -> CallRow:
        if draft.metered is not None:
            draft.evaluation = self.meter.restrict_call(
                transaction, draft.metered, draft.evaluation
            )
        verdict, args = draft.evaluation.verdict, draft.arguments.args
        record = VerdictRecord(
            call=draft.call_id,
            tool=draft.tool,
            args=args,
            defaults={
                k: v for k, v in draft.arguments.full_args.items() if (k, v) not in args.items()
            },
            context=context,
            position=draft.position,
            setup=self.config.version,
            verdict=verdict,
            grounds=draft.evaluation.routing_inputs,
            turned_back=draft.is_unscored,
            source=transaction.thread.source,
        )
        call = CallRow(
            id=draft.call_id,
            thread=transaction.thread.id,
            step=transaction.append(record),
            turn=turn,
            at=transaction.now,
            setup=self.config.version,
            tool=draft.tool,
            args=to_json(args),
            given=draft.arguments.serialize_input(),
            digest=compute_call_digest(draft.tool, args),
            route=verdict.route,
            p_allow=verdict.p_allow,
            guard=verdict.guard,
            grant_id=verdict.grant if verdict.route == "act" else None,
            state="cleared" if verdict.route == "act" else "waiting",
        )
        insert_call(transaction.db, call)
        if verdict.route == "block":
            close_call_with_result(
                transaction, make_refusal_record(call.id, f"Not run. {verdict.why}")
            )
        elif verdict.route != "act":
            open_review(
                transaction,
                call,
                verdict.route,
                verdict.why,
                p_allow=verdict.p_allow,
                approvers=verdict.approvers,
            )
        if draft.evaluation.sample is not None and not transaction.is_fork:
            insert_sample(transaction.db, call.id, draft.evaluation.sample)
        return call


def _get_turn_id(transcript: Transcript) -> str:
    """A turn starts at the last user message. With none, a reply on its own is its own turn."""
    records = transcript.records
    first = next((record for record in reversed(records) if record.role == "user"), records[0])
    return compute_turn_id(first.id or (first.calls[0].id if first is records[-1] else None))
