"""How the audit and guard routes report damaged data, unapplied costs and flags."""

from sayso.agent import audit
from sayso.guard import Policy
from tests.support.learning_agent import fit_certified_guard
from tests.support.store_tampering import execute_sql


def test_timeline_page_marks_forged_approver(app, store_server):
    thread = app.agent.approve(app.create_review("pay 5").id, by="uma").thread
    execute_sql(app.store, "UPDATE sayso_records SET body = replace(body, 'uma', 'eve')")
    assert "DAMAGED: eve approved" in store_server.get("aud", "/audit/thread", thread=thread).text
    assert not store_server.get("aud", "/api/audit/replay", thread=thread).json()["matches"]


def test_unparsable_record_is_reported_as_damage(app, store_server):
    review = app.create_review("pay 5")
    execute_sql(app.store, "UPDATE sayso_records SET body = '{' WHERE kind = 'verdict'")
    assert "DAMAGED" in store_server.get("aud", "/audit/thread", thread=review.thread).text
    for response in (
        store_server.get("ada", f"/api/reviews/{review.id}"),
        store_server.get("aud", "/api/audit/whatif"),
        store_server.get("aud", "/api/audit/export", format="bundle"),
        store_server.post("aud", "/api/audit/forks", thread=review.thread, at=2),
    ):
        assert response.status_code == 409
        assert "damaged" in response.json()["error"]


def test_guard_page_reports_damaged_guard(app, store_server):
    app.agent.learner.loop.install(fit_certified_guard())
    execute_sql(app.store, "UPDATE sayso_guards SET scorer = substr(scorer, 1, 100)")
    assert "The guard is damaged" in store_server.get("aud", "/guard").text


def test_fork_with_costs_ignores_newer_policy_and_explains_no_difference(app, store_server):
    thread = app.create_review("pay 5").thread
    at = len(app.agent.history(thread))
    newer_policy = Policy(costs={"wrong": 77}, rules=[{"tool": "pay", "action": "block"}])
    app.store.register_config(
        type(app.agent.config)(policy=newer_policy, tools=app.agent.config.tools)
    )
    form = store_server.get("aud", "/audit/fork", thread=thread, at=at).text
    assert 'name="wrong" value="20"' in form
    fork = store_server.post("aud", "/api/audit/forks", thread=thread, at=at, costs={"wrong": 5})
    assert fork.json()["waits"]
    page = store_server.get("aud", "/audit/diff", left=thread, right=fork.json()["thread"]).text
    assert "could not apply to pay" in page
    assert "No difference" not in page


def test_flag_call_allowed_by_rule_reports_that_it_still_runs(app, store_server):
    app.create_review("pay 5")
    (allowed_call,) = audit.search(app.store, tool="read_invoice").calls
    response = store_server.post("rae", f"/api/calls/{allowed_call.call}/flag")
    assert "still run alone" in response.json()["says"]
