"""Decides which grants an approver may give, creates them, and checks them before a call starts."""

import logging
import math
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from sayso.gate._call_status import read_arguments_with_defaults
from sayso.gate._grants.keys import CallKeys, build_grant_row
from sayso.gate._grants.matching import get_grant_status, is_reviewer, parse_wide_scope
from sayso.gate._masking.output_mask import OutputMask
from sayso.gate._reviews.current_policy import (
    Requirement,
    get_newest_reviewer_list,
    list_review_policies,
    reopen_call,
)
from sayso.gate._rule_matching import match_stored_call
from sayso.gate._storage import Connection
from sayso.gate._storage.calls import CallRow, get_call
from sayso.gate._storage.event_log import ThreadTransaction
from sayso.gate._storage.grants import (
    GrantRow,
    find_and_lock_grant,
    insert_grant,
    list_grants_by_key,
)
from sayso.gate._storage.reviews import get_review, list_thread_reviews
from sayso.gate._storage.store import Store
from sayso.gate._usernames import is_same_user
from sayso.gate.config import ToolSpec
from sayso.gate.errors import NotPermitted
from sayso.gate.grant_views import GRANT_STATUS_DESCRIPTIONS, GrantOffer, describe_audience
from sayso.gate.records import GrantRecord, Remember
from sayso.gate.review import Decision, Review
from sayso.guard._permission import Permission
from sayso.guard._route_selection import route_call
from sayso.guard._wide_scope import WideScope, propose_wide_scope
from sayso.guard.errors import InputError
from sayso.guard.policy import Policy
from sayso.guard.policy.rules import Rule, yields_to_grants

MAX_REMEMBER_SECONDS = 10 * 366 * 86_400

log = logging.getLogger("sayso")


@dataclass(frozen=True, slots=True)
class GrantableCall:
    """The call of `review`, with its `args` and defaults, and the `policies` that apply to it."""

    store: Store
    review: Review
    args: dict[str, Any]
    policies: list[Policy]
    rules: list[Rule | None]

    @staticmethod
    def load(store: Store, db: Connection, review: Review) -> GrantableCall:
        call, policies = get_call(db, review.call), list_review_policies(store, db, review)
        args = read_arguments_with_defaults(store, db, call)
        rules = match_stored_call(store, db, call, args, policies)
        return GrantableCall(store, review, args, policies, rules)

    def build_offer(self, by: str, mask: OutputMask, *, is_restricted: bool) -> GrantOffer:
        """`is_restricted` if the front end limits `by` to their own threads."""
        if barred := self.find_barring_reason():
            return GrantOffer(barred=mask.mask_text(barred))
        audiences = {
            remember: describe_audience(remember, by, covers_unowned=self.review.owner is None)
            for remember in get_args(Remember)
            if remember != "everyone" or (self.may_grant_everyone(by) and not is_restricted)
        }
        scope = self.find_wide_scope(mask)
        return GrantOffer(audiences=audiences, wide=scope.describe_coverage() if scope else None)

    def find_barring_reason(self) -> str | None:
        """Return why no approval of this review can be remembered, if that is so."""
        if self.review.kind != "approval":
            return "only the approval of a call that has not run can be remembered"
        if self.review.forked:
            return "a fork gives no grants"
        if self.review.approvers > 1:
            return "the call needs two approvers"
        for rule in self.rules:
            if not yields_to_grants(rule):
                return f"a rule decides this call, and grants yield to rules: {rule}"
        return None

    def may_grant_everyone(self, by: str) -> bool:
        """With no list of reviewers, any user but the thread's owner is one, as for escalations."""
        reviewers = get_newest_reviewer_list(self.policies)
        return is_reviewer(by, reviewers) if reviewers else not is_same_user(by, self.review.owner)

    def find_wide_scope(self, mask: OutputMask) -> WideScope | None:
        """A wide scope quotes its argument, so there is none if that argument holds a secret."""
        tool = self.review.tool
        scope = propose_wide_scope(
            tool, self.args, self.store.get_config(self.review.setup).get_formats(tool)
        )
        if (
            scope
            and mask.mask_arguments(tool, self.args)[scope.argument] == self.args[scope.argument]
        ):
            return scope
        return None


def validate_remember_fields(decision: Decision) -> None:
    """Raise `InputError` unless `remember`, `scope` and `remember_seconds` are consistent."""
    seconds = decision.remember_seconds
    if decision.remember not in (None, *get_args(Remember)):
        choices = ", ".join(get_args(Remember))
        raise InputError(f"`remember` must be one of {choices}; got {decision.remember!r}")
    if decision.scope not in ("exact", "wide"):
        raise InputError(f"`scope` must be exact or wide; got {decision.scope!r}")
    if decision.remember is None:
        if decision.scope != "exact" or seconds is not None:
            raise InputError("`scope` and `remember_seconds` require `remember`")
    elif decision.action not in ("approve", "edit"):
        raise InputError(f"`remember` requires the action approve or edit; got {decision.action}")
    elif decision.action == "edit" and decision.scope == "wide":
        raise InputError("an edit can be remembered only exactly; the wide scope is the original's")
    if seconds is not None and not (
        type(seconds) in (int, float) and 0 < seconds <= MAX_REMEMBER_SECONDS
    ):
        raise InputError(
            f"`remember_seconds` must be a number over 0, and at most 10 years; got {seconds!r}"
        )


def remember_approval(
    transaction: ThreadTransaction, review_id: str, decision: Decision, mask: OutputMask
) -> None:
    """Create the grant of a `decision` that `transaction` has just applied to `review_id`.

    If no grant could clear the call, the approval stands alone. An error rolls it back.
    """
    assert decision.remember is not None
    store, db, by = transaction.store, transaction.db, decision.by
    call = GrantableCall.load(store, db, review := get_review(db, review_id))
    if barred := call.find_barring_reason():
        log.warning(
            "The approval of review %s is not remembered: %s", review.id, mask.mask_text(barred)
        )
        return
    if decision.remember == "everyone" and not call.may_grant_everyone(by):
        raise NotPermitted(f"only a reviewer can give a grant for everyone, and {by} is not one")
    scope = None
    if decision.scope == "wide" and (scope := call.find_wide_scope(mask)) is None:
        raise InputError(f"review {review.id} has no wide scope; remember the exact call")
    is_own_ask = review.route == "ask" and is_same_user(by, review.owner or by)
    seconds = decision.remember_seconds
    record = GrantRecord(
        call=review.call,
        grant=secrets.token_hex(6),
        by=by,
        remember=decision.remember,
        wide_scope=scope,
        expires_at=None if seconds is None else transaction.now + seconds,
        needs_reviewer=decision.remember == "everyone" or not is_own_ask,
    )
    keys = CallKeys(store.get_config(review.setup), review.tool, call.args)
    grant = build_grant_row(transaction.thread, record, transaction.now, review.tool, keys)
    if not _has_equivalent_grant(transaction, grant, call.policies):
        transaction.append(record)
        insert_grant(db, grant)


def reopen_call_if_grant_ended(
    transaction: ThreadTransaction,
    call: CallRow,
    policies: list[Policy],
    specs: Mapping[str, ToolSpec],
) -> bool:
    """Pause a cleared `call` whose grant is no longer in force. `specs` are the current tools."""
    db = transaction.db
    if call.grant_id is None or transaction.is_fork:
        return False
    reviews = list_thread_reviews(db, call.thread) if call.review else []
    if any(review.call == call.id and review.kind != "question" for review in reviews):
        return False
    if (grant := find_and_lock_grant(db, call.grant_id)) is None:
        cause = "was erased with its thread"
    else:
        status = get_grant_status(db, grant, get_newest_reviewer_list(policies), transaction.now)
        if specs.get(call.tool) != transaction.store.get_config(call.setup).tools[call.tool]:
            status = "tool_changed"
        if status != "active":
            cause = GRANT_STATUS_DESCRIPTIONS[status]
        elif _is_outside_wide_scope(transaction, call, grant):
            cause = "no longer covers it, because its path now resolves differently"
        else:
            return False
    routing = route_call(call.tool, None, call.p_allow, policies[0], Permission.deny())
    why = f"Grant {call.grant_id}, which had cleared this call, {cause}."
    requirement = Requirement("escalate" if routing.route == "escalate" else "ask", 1, why)
    reopen_call(transaction, call, requirement, None)
    return True


def _is_outside_wide_scope(transaction: ThreadTransaction, call: CallRow, grant: GrantRow) -> bool:
    """A symbolic link may have changed since the verdict of `call`."""
    if (scope := parse_wide_scope(grant)) is None or scope.format != "path":
        return False
    args = read_arguments_with_defaults(transaction.store, transaction.db, call)
    return not scope.covers_value(args.get(scope.argument))


def _has_equivalent_grant(
    transaction: ThreadTransaction, grant: GrantRow, policies: list[Policy]
) -> bool:
    """Parallel reviews of one call must not create copies that each need their own revocation."""
    db, reviewers = transaction.db, get_newest_reviewer_list(policies)
    return any(
        (other.by_key, other.wide_scope) == (grant.by_key, grant.wide_scope)
        and (other.expires_at or math.inf) >= (grant.expires_at or math.inf)
        and get_grant_status(db, other, reviewers, transaction.now) == "active"
        for other in list_grants_by_key(db, [grant.key], [grant.audience])
    )
