"""Runs learning rounds on a store, and applies an operator's changes to its guards."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import sayso.guard
from sayso.gate._grants.revocation import revoke_user_grants
from sayso.gate._storage import Connection
from sayso.gate._storage.guards import (
    GuardEventRow,
    append_and_apply_guard_event,
    list_guard_event_rows,
    list_guard_rows,
    set_certificate,
    set_labellers,
    write_state_and_increment_revision,
)
from sayso.gate._storage.imports import (
    count_backlog_rows,
    list_import_digests,
    release_holdout_runs,
)
from sayso.gate._storage.labels import (
    increment_removal_count,
    list_holdout_labellers,
    list_labellers,
    list_sample_labellers,
    mark_labels_withdrawn,
)
from sayso.gate._storage.store import Store
from sayso.gate._usernames import is_same_user
from sayso.gate.errors import NotFound, StoreDamaged
from sayso.gate.learning._examples import (
    list_imported_examples,
    load_imported_runs,
    load_training_examples,
)
from sayso.gate.learning._guard_events import (
    find_previous_version,
    get_latest_withdrawal,
    was_installed,
)
from sayso.gate.learning._history import StoredHistory
from sayso.gate.learning._judge_runner import JudgeRunner
from sayso.gate.learning.repository import GuardRepository
from sayso.gate.limits import validate_name
from sayso.guard._examples import compute_sample_size_ratio
from sayso.guard.conversation import Example
from sayso.guard.errors import InputError
from sayso.guard.events import GuardEvent

# Imported lazily, because it loads NumPy and reading a guard's status does not need that.
if TYPE_CHECKING:
    from sayso.guard._learning.round import LearningRound

_LEASE_TIMEOUT_SECONDS = 600.0


class GuardManager:
    """Changes an agent's guard, under a lease so that one process at a time does so.

    Each change is stored in one transaction, so a process may be killed at any point of a refit.

    Args:
        store: The store that holds the guards and labels.
        agent: The agent's name. The default is the agent that started most recently.
    """

    # Set by `Learner`, in a process that has the agent's judge.
    judge: JudgeRunner | None = None

    def __init__(self, store: Store, agent: str | None = None) -> None:
        self.store, self.repository = store, GuardRepository(store, agent)
        self.agent = self.repository.agent

    def learn(self, *, wait: float = _LEASE_TIMEOUT_SECONDS) -> list[GuardEvent]:
        """Run one learning round on the current labels.

        Args:
            wait: How long to wait for another process's round to end, in seconds.

        Returns:
            The changes that the round made.

        Raises:
            ThreadBusy: If another process still holds the lease after `wait`.
        """
        with self._begin_round(wait) as learning_round:
            learning_round.withdraw_certificate_on_drift()
            # Saved first, so that a withdrawal does not wait for a refit.
            events = self._flush_round_changes(learning_round) + self._certify_and_release_holdout(
                learning_round
            )
            learning_round.advance_trials()
            return events + self._flush_round_changes(learning_round)

    def install(
        self, guard: sayso.guard.Guard, *, by: str | None = None, once: bool = False
    ) -> None:
        """Activate a fitted guard. A certificate that this store withdrew stays withdrawn.

        Args:
            guard: The guard, with its certificate if it has one.
            by: The name of the person who makes the change.
            once: Do nothing if `guard` was installed before, or if the active guard is pinned.

        Raises:
            InputError: If the active guard is pinned and `once` is false.
        """
        if once and self._was_installed(guard):
            return
        with self._begin_round() as learning_round:
            state = learning_round.state
            if once and (state.pinned or self._was_installed(guard)):
                return
            if state.pinned:
                raise InputError(f"guard {state.guard} is pinned; run `sayso guard unpin`")
            event = GuardEvent(
                kind="installed",
                guard=self.repository.save_guard(guard),
                says="Installed from a fitted guard.",
                certificate=guard.certificate,
            )
            self._switch_guard(learning_round, event, by)

    def rollback(self, version: str | None = None, *, by: str | None = None) -> str:
        """Activate a stored guard, with its certificate unless that was withdrawn.

        Args:
            version: The guard's version. The default is the previously active guard.
            by: The name of the person who makes the change.

        Returns:
            The version that is now active.

        Raises:
            NotFound: If there is no such guard.
            InputError: If that guard is already active.
            StoreDamaged: If that guard is damaged.
        """
        with self._begin_round() as learning_round:
            active_version = learning_round.state.guard
            version = version or find_previous_version(self._list_events(), active_version)
            if version is None:
                raise NotFound("no other guard was in use before this one")
            certificate = self.repository.load_guard(version).certificate
            if self.repository.find_damaged_versions([version]):
                raise StoreDamaged(f"guard {version} is damaged; install it again")
            if version == active_version:
                raise InputError(f"guard {version} is already in use")
            says = f"Back in use, {'with' if certificate else 'without'} a certificate."
            event = GuardEvent(kind="restored", guard=version, says=says, certificate=certificate)
            self._switch_guard(learning_round, event, by)
        return version

    def pin(self, pinned: bool = True, *, by: str | None = None) -> None:
        """Prevent the replacement of the active guard. It can still lose its certificate.

        Args:
            pinned: False allows replacement again.
            by: The name of the person who makes the change.

        Raises:
            InputError: If no guard has been fitted or installed.
        """
        with self._begin_round() as learning_round:
            state = learning_round.state
            if state.guard is None:
                raise InputError("no guard is fitted yet, so there is none to pin")
            if pinned == state.pinned:
                return
            learning_round.pin_guard(pinned)
            event = GuardEvent(
                kind="pinned" if pinned else "unpinned",
                guard=state.guard,
                says="No refit will replace it." if pinned else "A refit may replace it again.",
            )
            learning_round.events.append(event)
            self._flush_round_changes(learning_round, by)

    def withdraw_labels(self, person: str, *, by: str | None = None) -> int:
        """Deactivate a person's labels, and withdraw each certificate that depends on them.

        Args:
            person: The author of the labels.
            by: The name of the person who makes the change.

        Returns:
            The number of withdrawn labels.

        Raises:
            NotFound: If `person` has no active labels.
        """
        validate_name("a person's name", person)
        reason = f"It rested on labels by {person}, which were withdrawn."
        with self._begin_round() as learning_round:
            learning_round.end_trial_and_schedule_refit()
            with self.store.write() as db:
                names = {n for n in list_labellers(db, self.agent) if is_same_user(n, person)}
                if not names:
                    raise NotFound(f"{person} has no labels here")
                if (judge := learning_round.state.judge) and names.intersection(
                    list_sample_labellers(db, self.agent, judge.watched)
                ):
                    learning_round.withdraw_judge_certificate(reason)
                label_count = mark_labels_withdrawn(db, self.agent, names)
                for row in list_guard_rows(db, self.agent):
                    if row.certificate and names.intersection(json.loads(row.labellers or "[]")):
                        set_certificate(db, self.agent, row.version, None)
                        if row.version == learning_round.state.guard:
                            learning_round.withdraw_certificate(reason)
                        else:
                            event = GuardEvent.from_withdrawal(row.version, reason)
                            learning_round.events.append(event)
                self._write_state_and_events(db, learning_round, by)
                increment_removal_count(db, self.agent)
        cause = f"The labels of {person} were withdrawn."
        revoke_user_grants(self.store, person, by, cause, agent=self.agent)
        return label_count

    @contextmanager
    def hold_lease(self, wait: float = _LEASE_TIMEOUT_SECONDS) -> Iterator[None]:
        """Block other refits and guard changes. Raises `ThreadBusy` after `wait` seconds."""
        with self.store.leases.acquire(
            f'learning for agent "{self.agent}"', timeout=wait
        ) as self._lease:
            yield

    @contextmanager
    def _begin_round(self, wait: float = _LEASE_TIMEOUT_SECONDS) -> Iterator[LearningRound]:
        from sayso.guard._learning.round import LearningRound

        repository = self.repository
        with self.hold_lease(wait):
            policy = repository.get_config().policy
            state = self._saved_state = repository.load_state()
            damaged_versions = repository.find_damaged_versions(state.versions_in_use)
            tool_digests = repository.get_tool_digests()
            yield LearningRound(
                state, StoredHistory(repository, self.judge), policy, tool_digests, damaged_versions
            )

    def _switch_guard(
        self, learning_round: LearningRound, event: GuardEvent, by: str | None
    ) -> None:
        """Activate `event.guard` and save. The old and the new guard are both checked for drift."""
        if event.guard != learning_round.state.guard:
            learning_round.withdraw_certificate_on_drift()
        sample_id, reason = get_latest_withdrawal(self._list_events(), event.guard)
        learning_round.install_guard(event, monitor_after_id=sample_id, withdrawal_reason=reason)
        self._flush_round_changes(learning_round, by)

    def _flush_round_changes(
        self, learning_round: LearningRound, by: str | None = None
    ) -> list[GuardEvent]:
        """Store any unsaved changes of `learning_round`, and return the events among them."""
        events = learning_round.events
        if events or learning_round.state != self._saved_state:
            self._lease.renew_if_expired_or_raise()
            with self.store.write() as db:
                self._write_state_and_events(db, learning_round, by)
            self._saved_state = learning_round.state
        learning_round.events = []
        return events

    def _write_state_and_events(
        self, db: Connection, learning_round: LearningRound, by: str | None
    ) -> None:
        write_state_and_increment_revision(
            self.store, db, self.agent, learning_round.state.model_dump_json()
        )
        for event in learning_round.events:
            append_and_apply_guard_event(db, self.agent, event, by)

    def _certify_and_release_holdout(self, learning_round: LearningRound) -> list[GuardEvent]:
        """Once the backlog is empty, use the imported holdout set for one test, then release it."""
        with self.store.read() as db:
            digests = list_import_digests(db, self.agent, holdout_only=True)
            if not digests or count_backlog_rows(db, self.agent):
                return []
            runs = load_imported_runs(db, self.agent, is_holdout=True)
            labellers = list_holdout_labellers(db, self.agent)
        if not (learning_round.state.certificate or learning_round.state.pinned):
            self._fit_and_install_if_certified(
                learning_round, list_imported_examples(self.store, self.agent, runs)
            )
        with self.store.write() as db:
            release_holdout_runs(db, self.agent, digests)
            for event in learning_round.events:
                set_labellers(db, self.agent, event.guard, labellers)
        return self._flush_round_changes(learning_round)

    def _fit_and_install_if_certified(
        self, learning_round: LearningRound, holdout: list[Example]
    ) -> None:
        """Fit on all other groups, and activate the guard if it passes the test on `holdout`."""
        policy = self.repository.get_config().policy
        if compute_sample_size_ratio(holdout, policy) < 1:
            return
        holdout_groups = {example.group for example in holdout}
        examples = load_training_examples(self.store, self.agent)
        if not (training := [e for e in examples if e.group not in holdout_groups]):
            return
        guard = sayso.guard.Guard(sayso.guard.Scorer.fit(training))
        failure_count = learning_round.state.failed_holdouts
        stake = 1 / ((failure_count + 1) * (failure_count + 2))
        if (certificate := guard.certify(holdout, policy, stake=stake).certificate) is None:
            learning_round.update_state(failed_holdouts=failure_count + 1)
            return
        event = GuardEvent(
            kind="certified",
            guard=self.repository.save_guard(guard),
            says=f"Certified on imported runs for {', '.join(certificate.tools)}.",
            certificate=certificate,
        )
        learning_round.install_guard(event)

    def _was_installed(self, guard: sayso.guard.Guard) -> bool:
        return was_installed(self._list_events(), guard.version, guard.certificate)

    def _list_events(self) -> list[GuardEventRow]:
        with self.store.read() as db:
            return list_guard_event_rows(db, self.agent)
