"""Derives the rows of the grants table from a thread's records."""

from sayso.audit._thread_log import ThreadLog
from sayso.gate._grants.keys import CallKeys, build_grant_row
from sayso.gate._storage.grants import GrantRow
from sayso.gate._storage.store import Store
from sayso.gate._validation.arguments import get_argument_defaults
from sayso.gate.errors import ThreadDamaged
from sayso.gate.records import GrantRecord, RevocationRecord


def project_grant_rows(store: Store, log: ThreadLog) -> dict[str, tuple[int, GrantRow]]:
    """Return the step of each grant's last record, and its row, by id. A fork has no rows."""
    grants: dict[str, tuple[int, GrantRow]] = {}
    for step in log.grant_steps if log.thread.parent is None else ():
        match record := step.record:
            case GrantRecord():
                call = log.calls[record.call]
                config, tool = store.get_config(call.record.setup), call.record.tool
                args = call.record.args | call.record.defaults
                if call.final_args != call.record.args:
                    args = get_argument_defaults(config.tools[tool]) | call.final_args
                keys = CallKeys(config, tool, args)
                grants[record.grant] = (
                    step.id,
                    build_grant_row(log.thread, record, step.at, tool, keys),
                )
            case RevocationRecord() if record.grant in grants:
                _, row = grants[record.grant]
                grants[record.grant] = (
                    step.id,
                    row._replace(revoked_at=step.at, revoked_by=record.by),
                )
            case _:
                raise ThreadDamaged(step.thread, step.id, "the revocation matches no grant")
    return grants
