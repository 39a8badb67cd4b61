import zipfile
from contextlib import closing

import pytest
from pydantic import BaseModel

from sayso.agent import Agent, audit
from sayso.agent.testing import ScriptedModel, call
from sayso.gate import mask_output
from sayso.guard import Policy, Rule
from tests.support.learning_agent import fit_certified_guard
from tests.support.store_tampering import append_decompressed_streams, find_step_id

PASSWORD, EDITED_PASSWORD, PIN = 'tr0ub4dor&"3é', "correct-horse", 739184
POLICY = Policy(
    tools={"log_in": {"secret": ["password", "card.pin"]}},
    rules=[Rule(tool="log_in", action="escalate", when={"card.pin": {"lt": 1000}})],
)


class Card(BaseModel):
    name: str
    pin: int


class LoginHarness:
    """An agent whose thread "t" waits on a `log_in` call with a password and a PIN."""

    def __init__(self):
        self.logins = []
        script = [
            call("open_page", site="shop"),
            call("log_in", user="ana", password=PASSWORD, card={"name": "visa", "pin": PIN}),
            call("open_page", site="basket"),
            f"I used {PASSWORD}.",
        ]
        tools = [self.open_page, self.log_in]
        options = {"store": ":memory:", "guard": fit_certified_guard(), "learn": False}
        self.agent = Agent(ScriptedModel(script), tools, policy=POLICY, **options)
        turn = self.agent.send("t", f"Use the pin {PIN} at the shop with the password {PASSWORD}")
        (self.review,) = self.agent.approve(turn.pending[0].id, by="ana").pending

    def open_page(self, site: str) -> str:
        """Open a page."""
        return "A page."

    def log_in(self, user: str, password: str, card: Card) -> dict:
        """Log in."""
        self.logins.append((user, password, card.pin))
        return {"echo": password}

    def edit_and_finish(self, **changes):
        masked_args = mask_output(self.agent.store, self.review.thread, self.review).args
        turn = self.agent.edit(
            self.review.id, masked_args | changes, by="ana", reason=f"Not {PIN}?"
        )
        self.agent.approve(turn.pending[0].id, by="ana")
        return self.agent.store

    def close(self):
        self.agent.close()


@pytest.fixture
def login():
    with closing(LoginHarness()) as harness:
        yield harness


def find_secrets(output):
    return [part for part in ("tr0ub4", "4dor", EDITED_PASSWORD, str(PIN)) if part in str(output)]


def test_guard_secret_argument_is_traced_as_placeholder(login):
    detail = login.agent.queue.detail(login.review.id)
    sources = {source.argument: source for source in detail.verdict.evidence.sources}
    assert sources["password"].value == "[secret 1]"
    assert sources["password"].origin == "user"
    assert find_secrets(detail.verdict) == []
    assert find_secrets(mask_output(login.agent.store, detail.review.thread, detail)) == []


def test_edit_with_placeholders_restores_only_secret_arguments(login):
    login.edit_and_finish(user="[secret 1]")
    assert login.logins == [("[secret 1]", PASSWORD, PIN)]


def test_views_and_exports_hold_no_secret_and_bundle_replays(login, tmp_path):
    store, agent = login.edit_and_finish(password=EDITED_PASSWORD), login.agent
    fork = agent.fork("t", find_step_id(agent, "effect", 3), result=f"Wrong: {PASSWORD}").thread
    assert find_secrets(agent.history("t")) == ["tr0ub4", "4dor", EDITED_PASSWORD, str(PIN)]
    assert find_secrets(agent.history("t")[find_step_id(agent, "verdict", 2) - 1]) == []
    views = [audit.show(store, "t"), audit.search(store), audit.diff(store, "t", fork)]
    assert find_secrets([*views, audit.report_html(store), audit.calls_csv(store)]) == []
    assert audit.search(store, text="horse").calls == ()
    assert len(audit.search(store, text="VISA").calls) == 1

    store_head = audit.seal(store).digest
    exported = audit.export_bundle(store, tmp_path / "all.zip")
    with zipfile.ZipFile(tmp_path / "all.zip") as archive:
        content = b"".join(
            append_decompressed_streams(archive.read(name)) for name in archive.namelist()
        )
    assert find_secrets(content) == []
    assert login.review.digest.encode() not in content
    with audit.Bundle(tmp_path / "all.zip") as bundle:
        verification, replay = audit.verify(bundle, exported.head), audit.replay(bundle, "t")
        assert verification.problems == ()
        assert verification.masked == exported.masked > 0
        assert audit.verify(bundle, store_head).problems == ()
        # The first call was scored before any secret was known, and a rule read the second's.
        assert replay.divergence is None
        assert replay.verdicts == 3
        assert replay.unchecked == 2
        assert audit.replay(bundle, fork).matches


def test_show_argument_marked_secret_later_is_masked(tmp_path, memory_harness):
    memory_harness.store_location = str(tmp_path / "sayso.db")
    memo = "a long passphrase " * 6
    memory_harness.build_agent([call("pay", to="acme", amount=5, memo=memo)]).send(
        "t", f"{memo} to acme"
    )
    store = memory_harness.build_agent(tools={"pay": {"secret": ["memo"]}}).store
    assert "passphrase" not in audit.show(store, "t").model_dump_json()
