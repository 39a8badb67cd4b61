"""The indexed columns of a grant: the key of its calls, and its audience of threads."""

from collections.abc import Mapping
from typing import Any

from sayso.gate._serialization import compute_digest
from sayso.gate._storage.grants import GrantRow
from sayso.gate._storage.threads import ThreadRow
from sayso.gate._usernames import normalize_username
from sayso.gate.config import AgentConfig
from sayso.gate.records import GrantRecord
from sayso.guard._wide_scope import WideScope, list_candidate_anchors

# The threads with no user, and the threads of the grant's own author.
UNOWNED_AUDIENCE = "unowned"
_EVERYONE_AUDIENCE = "everyone"


class CallKeys:
    """Digests of a call with its defaults. Each covers the agent and the tool's definition."""

    def __init__(self, config: AgentConfig, tool: str, args: Mapping[str, Any]) -> None:
        self._args, self._prefix = args, (config.agent, tool, config.get_tool_digest(tool))
        self._digests = {name: compute_digest(value) for name, value in args.items()}

    def compute_grant_key(self, scope: WideScope | None) -> str:
        """Return the key of a grant for this call. A `scope` of None is the exact call."""
        return self._compute_key({scope.argument: [scope.anchor]} if scope else {})

    def list_candidate_keys(self) -> list[str]:
        """Return the key of every grant that could cover this call."""
        anchors = list_candidate_anchors(self._args)
        return [self._compute_key({}), *(self._compute_key({n: [a]}) for n, a in anchors)]

    def _compute_key(self, anchors: Mapping[str, list[str]]) -> str:
        # An anchor is wrapped in a list, so it cannot equal the digest of a value.
        return compute_digest(self._prefix, {**self._digests, **anchors})


def list_thread_audiences(thread: str, user: str) -> list[str]:
    """Return the audiences that can include `thread`. `user` is that of `ThreadRow`."""
    return [f"thread:{thread}", f"user:{user}", UNOWNED_AUDIENCE, _EVERYONE_AUDIENCE]


def build_grant_row(
    thread: ThreadRow, record: GrantRecord, at: float, tool: str, keys: CallKeys
) -> GrantRow:
    """Derive the row of the grant that `record`, written to `thread` at time `at`, creates."""
    by_key = normalize_username(record.by) or ""
    audiences = {
        "thread": f"thread:{thread.id}",
        "always": f"user:{by_key}" if thread.user else UNOWNED_AUDIENCE,
        "everyone": _EVERYONE_AUDIENCE,
    }
    return GrantRow(
        id=record.grant,
        agent=thread.agent,
        thread=thread.id,
        call=record.call,
        tool=tool,
        key=keys.compute_grant_key(record.wide_scope),
        wide_scope=record.wide_scope.model_dump_json() if record.wide_scope else None,
        remember=record.remember,
        audience=audiences[record.remember],
        by=record.by,
        by_key=by_key,
        needs_reviewer=record.needs_reviewer,
        created_at=at,
        expires_at=record.expires_at,
    )
