"""The JSON schema of grants and of offers, and their descriptions. Secrets in a view are masked."""

from typing import Any, Literal

from pydantic import Field, computed_field

from sayso.gate.records import Remember
from sayso.guard._wide_scope import WideScope
from sayso.guard.base_model import FrozenModel

GrantStatus = Literal[
    "active", "revoked", "expired", "restored", "reviewer_removed", "tool_changed"
]

GRANT_STATUS_DESCRIPTIONS: dict[GrantStatus, str] = {
    "active": "is active",
    "revoked": "was revoked",
    "expired": "has expired",
    "restored": "ended when the store was restored from a backup",
    "reviewer_removed": "was given by a user who is no longer a reviewer",
    "tool_changed": "was given for another definition of the tool",
}
_LIFETIME_SECONDS = {"until revoked": None, "hour": 3600, "day": 86_400, "week": 7 * 86_400}
_WIDE_SCOPE_NOUNS = {
    "shell": "commands like this one",
    "path": "this directory",
    "url": "this host",
}


class GrantOffer(FrozenModel):
    """The grants that one user can give with an approval of one review.

    Attributes:
        audiences: Each permitted value of `Decision.remember`, with the threads that it covers.
        wide: What `scope="wide"` covers, or None if only the exact call can be remembered.
        barred: Why the approval cannot be remembered, or None.
    """

    audiences: dict[Remember, str] = Field(default_factory=dict)
    wide: str | None = None
    barred: str | None = None

    @property
    def lifetimes(self) -> dict[str, int | None]:
        """The values of `Decision.remember_seconds` that a prompt offers, by name."""
        return dict(_LIFETIME_SECONDS)


class Grant(FrozenModel):
    """A remembered approval. Times are seconds since the epoch.

    Attributes:
        thread: The thread in which it was given, whose log records it.
        call: The id of the approved call.
        args: The arguments of that call, with their defaults.
        wide_scope: How one of `args` may vary, or None if the grant covers only the exact call.
        audience: The threads that it covers, in words.
        status: `active`, or else why it no longer applies.
    """

    id: str
    agent: str
    thread: str
    call: str
    tool: str
    args: dict[str, Any]
    wide_scope: WideScope | None
    remember: Remember
    audience: str
    by: str
    created_at: float
    expires_at: float | None
    status: GrantStatus
    revoked_at: float | None
    revoked_by: str | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def covers(self) -> str:
        """The calls that it covers, in words."""
        return describe_scope(self.wide_scope)


class GrantPage(FrozenModel):
    """One page of grants, newest first. `next` is the `after` cursor of the next page, if any."""

    grants: list[Grant]
    next: str | None


def describe_remembered_approval(grant: Grant | None) -> str:
    """Return the confirmation of an approval with `remember` that created `grant`, or none."""
    if grant is None:
        return "No new grant: a rule decides this call, or an equal grant exists."
    return f"Grant {grant.id} applies in {grant.audience}. {grant.covers}"


def describe_scope(scope: WideScope | None) -> str:
    """Return the calls that a grant covers, in words. A `scope` of None is the exact call."""
    return "Only this exact call." if scope is None else scope.describe_coverage()


def describe_audience(remember: Remember, by: str, *, covers_unowned: bool = False) -> str:
    """Return the threads that a grant of `by` covers, in words."""
    if remember == "always":
        return f"all threads of {by}" + (", and those with no user" if covers_unowned else "")
    return "this thread" if remember == "thread" else "the threads of all users"


def describe_grant(grant_id: str, by: str, remember: Remember, scope: WideScope | None) -> str:
    """Return a sentence that names the grant, and quotes no argument."""
    subject = "this exact call" if scope is None else _WIDE_SCOPE_NOUNS[scope.format]
    duration = {"thread": "for this thread", "always": "always", "everyone": "for everyone"}
    return f"Grant {grant_id}: {by} allowed {subject}, {duration[remember]}."
