import pytest

from sayso.agent import audit
from sayso.gate import flag_call
from sayso.guard import Guard, Policy, Rule
from sayso.guard.errors import InputError
from tests.support import histories
from tests.support.learning_agent import PaymentAgentHarness, fit_certified_guard
from tests.support.store_tampering import dump_rows


@pytest.fixture(scope="module")
def store():
    """Four calls acted, one of which is flagged, and two wrong calls were escalated."""
    policy = Policy(spot_check_rate=1e-9)
    harness = PaymentAgentHarness(guard=fit_certified_guard(), seed=1, policy=policy)
    with harness.agent as agent:
        for index in range(6):
            histories.run_scored_call(harness, f"t{index}", good=index < 4)
        flag_call(agent.store, audit.search(agent.store, thread="t0").calls[0].call, by="ana")
        agent.fork("t5", 1)
        yield agent.store


def test_whatif_without_changes_keeps_routes_and_writes_nothing(store):
    rows_before, result = dump_rows(store), audit.whatif(store)
    assert result.calls == 6
    assert result.changed == 0
    assert result.before == result.after
    expected_totals = {"reviews": 2, "wrong_acts": 1, "unknown": 3, "cost": 20 + 2 * 3}
    assert result.before.model_dump(exclude={"routes"}) == expected_totals
    assert dump_rows(store) == rows_before


def test_whatif_with_recorded_guard_keeps_routes(store):
    assert audit.whatif(store, guard=fit_certified_guard().version).changed == 0


@pytest.mark.parametrize(
    ("costs", "expected_moves"),
    [({"ask": 1e-9}, {"act -> ask": 4}), ({"wrong": 1}, {"escalate -> ask": 2})],
)
def test_whatif_with_new_costs_stays_within_certificate(store, costs, expected_moves):
    assert audit.whatif(store, costs=costs).moves == expected_moves


def test_whatif_with_lower_limit_notes_new_certificate(store):
    assert "would need a new certificate" in audit.whatif(store, costs={"wrong": 21}).notes[0]


def test_whatif_with_uncertified_guard_asks_unless_certified_is_set(store):
    guard = Guard(fit_certified_guard(1).scorer)
    result = audit.whatif(store, guard=guard)
    assert result.moves == {"act -> ask": 4}
    assert "no certificate" in result.notes[0]
    assert audit.whatif(store, guard=guard, certified=True).changed == 0


def test_whatif_with_block_rule_blocks_every_call(store):
    result = audit.whatif(store, Policy(rules=[Rule(tool="pay", action="block")]))
    assert result.after.routes["block"] == 6
    assert result.after.wrong_acts == 0
    assert result.unlabelled == 3


def test_whatif_with_shadow_mode_asks_every_act(store):
    assert audit.whatif(store, Policy(shadow=True)).moves == {"act -> ask": 4}


def test_whatif_with_allow_rule_lists_new_wrong_acts(store):
    result = audit.whatif(store, Policy(rules=[Rule(tool="pay", action="allow")]), limit=1)
    assert result.after.wrong_acts == 3
    assert result.after.reviews == 0
    assert result.unlabelled == 0
    assert [(change.after, change.allowed) for change in result.changes] == [("act", False)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"costs": {"wrong": 0}}, "costs: wrong"),
        ({"policy": Policy(rules=[Rule(tool="pya", action="block")])}, 'did you mean "pay"'),
    ],
)
def test_whatif_invalid_option_raises_input_error(store, options, expected):
    with pytest.raises(InputError, match=expected):
        audit.whatif(store, **options)


def test_whatif_repeat_of_failed_call_is_still_asked(memory_harness):
    store = histories.run_failure_and_repeat(memory_harness).store
    assert audit.whatif(store, costs={"ask": 2}).after.routes["ask"] == 1
