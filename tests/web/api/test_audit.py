from sayso.agent import audit
from sayso.agent.testing import call


def test_fork_routes_run_no_real_call(app, server):
    review = app.create_review("pay 5")
    at = len(app.agent.history(review.thread))
    [live_review] = app.agent.fork(review.thread, at=at, live_tools=["pay"]).pending
    for real_review in (review, live_review):
        response = server.post(
            "aud", "/api/audit/forks/decision", review=real_review.id, action="approve"
        )
        assert response.status_code == 403
    assert server.decide("ada", live_review).status_code == 404
    body = {
        "thread": live_review.thread,
        "at": len(app.agent.history(live_review.thread)),
        "decision": "approve",
    }
    assert server.post("aud", "/api/audit/forks", **body, live_tools=["pay"]).status_code == 422
    assert server.post("aud", "/api/audit/forks", **body, live_model=True).status_code == 201
    assert app.payments == []
    assert app.agent.pending() == [review]


def test_create_fork_accepts_costs_and_only_stored_guards(app, trained_server, tmp_path):
    review = app.create_review("pay it", call("pay", to="it", amount=1))
    fork_point = {"thread": review.thread, "at": len(app.agent.history(review.thread))}
    version = trained_server.get("aud", "/api/guard").json()["guard"]
    costs = {"escalate": 0}
    fork = trained_server.post(
        "aud", "/api/audit/forks", **fork_point, guard=version, costs=costs
    ).json()
    assert review.route == "ask"
    assert app.agent.pending(thread=fork["thread"])[0].route == "escalate"
    response = trained_server.post("aud", "/api/audit/forks", **fork_point, guard=str(tmp_path))
    assert response.status_code == 404
    assert "has no guard version" in response.text


def test_get_review_shows_precedents_only_to_readers(app, trained_server):
    review = app.create_review("pay it", call("pay", to="it", amount=1))

    def get_precedents(user):
        detail = trained_server.get(user, f"/api/reviews/{review.id}").json()
        return detail["verdict"]["evidence"]["precedents"]

    assert get_precedents("rae") != []
    assert get_precedents("uma") == []
    assert "may act from" in trained_server.get("rae", "/queue").text


def test_export_bundle_verifies_without_store(app, store_server, tmp_path):
    app.agent.approve(app.create_review("pay 5").id, by="uma")
    path = tmp_path / "audit.sayso"
    path.write_bytes(store_server.get("aud", "/api/audit/export", format="bundle").content)
    with audit.Bundle(path) as bundle:
        verification = audit.verify(bundle)
    assert verification.ok
    assert verification.threads == 1


def test_verify_page_names_modified_step(app, store_server):
    review = app.create_review("pay 5")
    assert "intact" in store_server.get("aud", "/audit/verify").text
    with app.store.write() as db:
        db.exec_driver_sql("UPDATE sayso_records SET body = replace(body, 'pay 5', 'pay 9')")
    page = store_server.get("aud", "/audit/verify").text
    assert "intact" not in page
    assert f"{review.thread}</bdi></a>, step 2" in page


def test_erase_removes_thread_from_every_page(app, server):
    review = app.create_review("pay 5")
    app.agent.approve(review.id, by="uma")
    assert server.post("ada", "/api/audit/erase", thread=review.thread).status_code == 200
    assert "erased by ada" in server.get("aud", "/audit/thread", thread=review.thread).text
    for path in ("/audit/thread", "/audit", "/queue"):
        page = server.get(
            "aud", path, thread=review.thread, **{"review": review.id} if path == "/queue" else {}
        )
        assert page.status_code == 200
        assert "DE89" not in page.text
    assert server.get("uma", "/api/chat", thread=review.thread).status_code == 404
