import pytest

from sayso.agent.testing import call
from sayso.web import Tokens

PAYMENT = call("pay", to="acme", amount=5)


@pytest.fixture
def grant(app, store_server):
    review = app.create_review("pay acme", PAYMENT)
    return store_server.decide("uma", review, remember="always").json()["grant"]


def test_decision_with_remember_returns_grant_that_clears_next_call(app, grant):
    assert (grant["by"], grant["covers"]) == ("uma", "Only this exact call.")
    assert app.agent.send("next", "pay acme", user="uma").pending == []


@pytest.mark.parametrize(("user", "count"), [("uma", 1), ("ulf", 0), ("rae", 1), ("aud", 1)])
def test_list_grants_is_limited_by_role(store_server, grant, user, count):
    assert len(store_server.get(user, "/api/grants").json()["grants"]) == count


@pytest.mark.parametrize(
    ("user", "status"), [("uma", 200), ("ulf", 404), ("rae", 200), ("aud", 403)]
)
def test_revoke_grant_is_limited_by_role(store_server, grant, user, status):
    assert store_server.post(user, f"/api/grants/{grant['id']}/revoke").status_code == status


@pytest.mark.parametrize("app", [{"reviewers": ["uma", "rae"]}], indirect=True)
@pytest.mark.parametrize(("user", "status"), [("uma", 403), ("rae", 200)])
def test_grant_for_everyone_needs_reviewer_role(app, store_server, user, status):
    review = app.create_review("pay acme", PAYMENT)
    offer = store_server.get(user, f"/api/reviews/{review.id}").json()["grant_offer"]
    assert ("everyone" in offer["audiences"]) == (status == 200)
    assert store_server.decide(user, review, remember="everyone").status_code == status


def test_revoking_token_revokes_grants_of_its_user(app, grant):
    Tokens(app.store).revoke("uma")
    assert app.agent.grants.get_grant(grant["id"]).status == "revoked"
