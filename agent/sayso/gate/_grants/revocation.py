"""Revokes grants, and records that in the threads that gave them."""

from collections.abc import Iterable
from contextlib import suppress

from sayso.gate._call_status import read_arguments_with_defaults
from sayso.gate._grants.matching import GrantQuery, iter_covering_grants
from sayso.gate._storage.calls import CallRow
from sayso.gate._storage.event_log import begin_thread_transaction
from sayso.gate._storage.grants import GrantRow, find_grant, list_newest_grants, mark_grant_revoked
from sayso.gate._storage.store import Store
from sayso.gate._storage.threads import get_thread_user
from sayso.gate._usernames import normalize_username
from sayso.gate.errors import NotFound
from sayso.gate.records import RevocationRecord


def revoke_grants(store: Store, grants: Iterable[GrantRow], by: str | None, reason: str) -> int:
    """Revoke each of `grants` that is not revoked or erased yet, and return their count."""
    revoked_count = 0
    for grant in grants:
        with suppress(NotFound), begin_thread_transaction(store, grant.thread) as transaction:
            current = find_grant(transaction.db, grant.id)
            if current is not None and current.revoked_at is None:
                record = RevocationRecord(call=grant.call, grant=grant.id, by=by, reason=reason)
                transaction.append(record)
                mark_grant_revoked(transaction.db, grant.id, transaction.now, by)
                revoked_count += 1
    return revoked_count


def revoke_user_grants(store: Store, user: str, by: str | None, reason: str, **columns: str) -> int:
    """Revoke the grants that `user` gave and that have these values in `columns`."""
    with store.read() as db:
        by_key = normalize_username(user)
        grants = list_newest_grants(db, None, None, by_key=by_key, revoked_at=None, **columns)
    return revoke_grants(store, grants, by, reason)


def revoke_grants_covering_call(store: Store, call: CallRow, by: str, reason: str) -> None:
    """Revoke the grant that cleared `call`, and every other that would clear it in its thread."""
    config = store.get_config(call.setup)
    with store.read() as db:
        args, user = read_arguments_with_defaults(store, db, call), get_thread_user(db, call.thread)
        query = GrantQuery(call.id, call.thread, user, config, call.tool, args)
        grants = [*iter_covering_grants(db, query), find_grant(db, call.grant_id or "")]
    revoke_grants(store, filter(None, grants), by, reason)
