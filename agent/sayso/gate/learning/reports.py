"""Read-only views of an agent's guards and calls, for lists, plots and validation."""

from bisect import bisect_right
from dataclasses import dataclass

from sayso.gate._storage.guards import list_guard_event_rows, list_guard_rows
from sayso.gate._storage.labels import list_active_call_labels
from sayso.gate._storage.samples import find_sample, get_last_sample_id, get_routes_by_sample_id
from sayso.gate._storage.store import Store
from sayso.gate.learning._guard_events import get_latest_withdrawal, try_parse_certificate
from sayso.gate.learning._history import load_samples
from sayso.gate.learning.repository import GuardRepository
from sayso.guard import metrics
from sayso.guard.base_model import FrozenModel
from sayso.guard.certificate import Certificate


class GuardHistoryEntry(FrozenModel):
    """A stored `GuardEvent`. `by` is None if a learning round made the change."""

    at: float
    kind: str
    says: str
    by: str | None


class GuardVersion(FrozenModel):
    """A stored guard.

    Attributes:
        certificate: The certificate that a rollback to this guard would restore.
        withdrawn: The reason, if its certificate was withdrawn.
        damaged: Whether it cannot be loaded.
    """

    version: str
    at: float
    in_use: bool
    on_trial: bool
    certificate: Certificate | None
    withdrawn: str | None
    damaged: bool
    history: tuple[GuardHistoryEntry, ...]


@dataclass(frozen=True, slots=True)
class Interruptions:
    """The arguments of `interruptions_plot`.

    Attributes:
        asked: For each call that matched no rule, whether it was sent to a person.
        marks: For `certified` and `withdrawn`, the number of calls before each such event.
    """

    asked: list[bool]
    marks: dict[str, list[int]]


def list_guard_versions(store: Store, agent: str | None = None) -> list[GuardVersion]:
    """List every guard that was fitted or installed.

    Args:
        store: The store to read.
        agent: The agent's name. The default is the agent that started most recently.

    Returns:
        The guards, oldest first.
    """
    repository = GuardRepository(store, agent)
    state = repository.load_state()
    with store.read() as db:
        rows = {row.version: row for row in list_guard_rows(db, repository.agent)}
        events = list_guard_event_rows(db, repository.agent)
    damaged_versions = repository.find_damaged_versions()
    return [
        GuardVersion(
            version=version,
            at=row.at,
            in_use=version == state.guard,
            on_trial=state.trial is not None and version == state.trial.guard,
            certificate=None
            if version in damaged_versions
            else try_parse_certificate(row.certificate),
            withdrawn=get_latest_withdrawal(events, version).reason,
            damaged=version in damaged_versions,
            history=tuple(
                GuardHistoryEntry(at=event.at, kind=event.kind, says=event.says, by=event.by)
                for event in events
                if event.guard == version
            ),
        )
        for version, row in rows.items()
    ]


def load_interruptions(store: Store, agent: str | None = None) -> Interruptions:
    """Load the data for a plot of reviews over time.

    Args:
        store: The store to read.
        agent: The agent's name. The default is the agent that started most recently.

    Returns:
        Which calls were reviewed, and where certificates were issued and withdrawn.
    """
    agent = GuardRepository(store, agent).agent
    with store.read() as db:
        routes, events = get_routes_by_sample_id(db, agent), list_guard_event_rows(db, agent)
    sample_ids = list(routes)
    marks = {
        kind: [bisect_right(sample_ids, event.after) for event in events if event.kind == kind]
        for kind in ("certified", "withdrawn")
    }
    return Interruptions([route != "act" for route in routes.values()], marks)


def load_predictions(
    store: Store, agent: str | None = None, *, last: int | None = None
) -> metrics.Predictions | None:
    """Load the out-of-sample `p_allow` and the label of each decided or flagged call.

    The score is from the active guard's trial if no judge read the call, or else from the verdict.
    Decisions have inverse-probability weights, and flags have weight 1.

    Args:
        store: The store to read.
        agent: The agent's name. The default is the agent that started most recently.
        last: If set, only this many of the store's latest samples are read.

    Returns:
        The predictions, or None if no scored call has a label.
    """
    repository = GuardRepository(store, agent)
    version = repository.load_state().guard
    with store.read() as db:
        pairs = load_samples(db, repository.agent, get_last_sample_id(db) - last if last else 0)
    samples, scores = [], []
    for sample, row in pairs:
        has_shadow_score = row.read_by == version and row.judge_probability is None
        p_allow = row.read_p_allow if has_shadow_score else row.p_allow
        if p_allow is not None and (sample.allowed is not None or sample.is_flagged):
            samples.append(sample)
            scores.append(p_allow)
    if not samples:
        return None
    return metrics.Predictions.of(
        scores,
        [bool(sample.allowed) and not sample.is_flagged for sample in samples],
        weights=[1.0 if s.allowed is None else 1 / s.ask_probability for s in samples],
        threads=[sample.thread for sample in samples],
        tools=[sample.tool for sample in samples],
    )


def is_decided_spot_check(store: Store, call_id: str) -> bool:
    """Check whether a decided call was a spot check.

    Args:
        store: The store that holds the call.
        call_id: The call's id.

    Returns:
        Whether the call would otherwise have acted. Always False until a person has decided it.
    """
    with store.read() as db:
        sample, labels = find_sample(db, call_id), list_active_call_labels(db, call_id)
    is_decided = any(label.source == "decision" for label in labels)
    return is_decided and sample is not None and sample.route == "act"
