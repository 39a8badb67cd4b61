from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from sayso.agent import Decision
from sayso.agent.testing import call
from sayso.gate import review_service
from tests.support.web_server import PaymentApp, start_web_server, wait_until


def test_decide_records_token_name_and_resumes_thread(store_location):
    app = PaymentApp(store_location)
    with app.agent, start_web_server(app.agent, app.tokens) as server:
        review = app.create_review("pay 5000")
        assert "5000" in server.get("rae", "/queue").text
        assert server.decide("rae", review).json()["review"]["decided_by"] == "rae"
        wait_until(lambda: "All done" in server.get("uma", "/chat", thread=review.thread).text)
        assert app.paid_amounts == [5000]
        families = text_string_to_metric_families(server.get("aud", "/metrics").text)
        samples = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
        assert samples["sayso_reviews_closed", "approve", "escalate"] == 1
        assert samples["sayso_reviews_pending", "escalate"] == 0
        assert samples["sayso_http_request_seconds_count", "decide", "200"] == 1
        for path in ("/health", "/guard", "/guard/whatif", "/audit", "/audit/verify"):
            assert server.get("ada", path).status_code == 200


def test_decide_on_store_server_leaves_thread_to_agent(app, store_server):
    review = app.create_review("pay 5")
    assert "sayso worker" in store_server.get("rae", "/queue").text
    assert store_server.decide("rae", review).status_code == 200
    assert app.payments == []
    assert app.agent.resume(review.thread).reply == "All done: paid"
    response = store_server.post("uma", "/api/chat/messages", text="hello")
    assert response.status_code == 400
    assert "--app" in response.json()["error"]


def test_decide_with_wrong_digest_returns_conflict(app, server):
    review, other = app.create_review("pay 5"), app.create_review("pay 6")
    assert server.decide("rae", review, digest=other.digest).status_code == 409
    assert len(app.agent.pending()) == 2


def test_decide_concurrently_accepts_one_and_names_winner(app, server):
    approved_amounts = []
    with ThreadPoolExecutor(2) as pool:
        for amount in range(1, 9):
            review = app.create_review(f"pay {amount}")
            actions = {"rae": "approve", "rob": "reject"}
            responses = {n: pool.submit(server.decide, n, review, a) for n, a in actions.items()}
            (winner_status, winner), (loser_status, loser) = sorted(
                (a.result().status_code, n) for n, a in responses.items()
            )
            assert winner_status == 200
            assert loser_status == 409
            assert f"by {winner}" in responses[loser].result().json()["error"]
            app.agent.resume(review.thread)
            approved_amounts += [amount] * (winner == "rae")
    assert app.paid_amounts == approved_amounts


def test_decide_own_escalation_is_forbidden(app, server):
    for name in ("uma", "ada"):
        review = app.create_review("pay 5000", user=name)
        assert server.decide(name, review).status_code == 403
        assert "own conversation" in server.get(name, f"/api/reviews/{review.id}").json()["barred"]


def test_edit_is_validated_and_checked_against_rules(app, store_server):
    review = app.create_review("pay 5")

    def post_edit(**args):
        return store_server.decide("uma", review, "edit", args=review.args | args)

    assert "amount" in post_edit(amount="lots").json()["error"]
    assert post_edit(to="thief").status_code == 403
    escalated = post_edit(amount=5000).json()
    assert "needs another review" in escalated["says"]
    assert escalated["review"]["id"] != review.id
    page = store_server.get("rae", "/queue").text
    assert "Edited by a person. The agent proposed 5.0" in page
    assert "Comes from the user" not in page


def test_bulk_decision_reports_each_review_separately(app, store_server):
    first, claimed, two_approver = (
        app.create_review("pay 1"),
        app.create_review("pay 2"),
        app.create_review("pay 9500"),
    )
    store_server.post("rob", f"/api/reviews/{claimed.id}/claim")
    references = [{"id": r.id, "digest": r.digest} for r in (first, claimed, two_approver, first)]
    result = store_server.post("rae", "/api/decisions", action="approve", reviews=references).json()
    assert [review["status"] for review in result["decided"]] == ["approve", "pending"]
    assert list(result["refused"]) == [claimed.id]
    assert "claimed by rob" in result["says"]
    assert "1 recorded, and still waiting for another approval" in result["says"]


def test_list_reviews_filters_and_pages(app, store_server, monkeypatch):
    monkeypatch.setattr(review_service, "_COUNT_CACHE_THRESHOLD", 2)
    asks = [app.create_review(f"pay {amount}").id for amount in (1, 2, 3)]
    escalated = app.create_review("pay 5000").id
    unlock = app.create_review("open", call("unlock", door="a", pin="1234")).id

    def get_ids_total_and_next(**filters):
        page = store_server.get("rae", "/api/reviews", **filters).json()
        return [review["id"] for review in page["reviews"]], page["total"], page["next"]

    assert get_ids_total_and_next(limit=2) == (asks[:2], 5, asks[1])
    assert get_ids_total_and_next(limit=2, after=escalated) == ([unlock], 5, None)
    assert get_ids_total_and_next(route="escalate") == ([escalated], 1, None)
    assert get_ids_total_and_next(route="ask", tool="pay", limit=1) == (asks[:1], 3, asks[0])


def test_queue_page_traces_more_values_than_verdict_stores(app, store_server):
    copies = [f"person{n}@mail.test" for n in range(9)]
    app.create_review("pay 77 to them", call("pay", to="x", amount=77, copies=copies))
    assert "Comes from the user" in store_server.get("rae", "/queue").text


def test_queue_page_reports_review_closed_by_finished_tool(app, store_server):
    review = app.create_outcome_review()
    app.release_wire.set()
    wait_until(lambda: not app.agent.pending())
    assert "when its tool finished" in store_server.get("rae", "/queue", review=review.id).text


def test_health_with_unreadable_store_returns_503(app, store_server):
    assert store_server.http.get("/health").json() == {"status": "ok"}
    with app.store.write() as db:
        db.exec_driver_sql("DROP TABLE sayso_setups")
    assert store_server.http.get("/health").status_code == 503


def test_queue_page_is_served_while_decision_waits_for_lock(app, store_server):
    review = app.create_review("pay 5")
    with ThreadPoolExecutor(1) as pool:
        with app.store.write_lock:
            decision = pool.submit(store_server.decide, "rae", review)
            for _ in range(3):
                assert review.id in store_server.get("rob", "/queue").text
            assert not decision.done()
        assert decision.result().status_code == 200


def test_worker_on_busy_server_resumes_decided_thread(app, server):
    review = app.create_review("pay 5")
    app.agent.learner.server_idle.clear()
    app.agent.queue.decide(review.id, Decision("approve", "rae"))
    wait_until(lambda: app.payments)
    app.agent.learner.server_idle.set()
    assert app.paid_amounts == [5]
