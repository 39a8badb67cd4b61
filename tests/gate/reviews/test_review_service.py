"""The review service, and the JSON schema that the CLI and the HTTP API share."""

import pytest

from sayso.agent.testing import call
from sayso.gate import AlreadyDecided, Decision, NotFound, ReviewService
from tests.support.web_server import PaymentApp

PIN = "7391-5524"
SHARED_KEYS = {
    *("id", "thread", "kind", "tool", "args", "route", "p_allow", "why", "status", "owner"),
    *("opened_at", "due_at", "approvers", "first_approver", "decided_by", "decided_at"),
}
CLI_KEYS = SHARED_KEYS | {"assignee", "claimed_until", "forked"}
HTTP_KEYS = SHARED_KEYS | {"call", "digest", "claimed_by"}


@pytest.fixture
def app():
    app = PaymentApp(":memory:")
    yield app
    app.close()


@pytest.fixture
def service(app):
    return ReviewService(app.agent.queue)


@pytest.fixture
def secret_review(app):
    return app.create_review(f"open with {PIN}", call("unlock", door="front", pin=PIN))


def test_review_view_json_has_keys_of_both_front_ends(app, service):
    data = service.claim(app.create_review("pay 5").id, by="rae").model_dump(mode="json")
    assert data.keys() >= CLI_KEYS | HTTP_KEYS
    assert data["assignee"] == "rae"
    assert data["claimed_by"] == "rae"


def test_to_flat_json_has_review_keys_at_top_level(app, service):
    data = service.get_detail(app.create_review("pay 5").id).to_flat_json()
    assert data.keys() >= CLI_KEYS | {"request", "proposed", "verdict", "messages"}
    assert data["tool"] == "pay"


def test_views_of_secret_argument_are_masked(service, secret_review):
    assert PIN not in service.list_pending().model_dump_json()
    assert PIN not in service.get_detail(secret_review.id).model_dump_json()
    assert PIN not in service.cancel(secret_review.id, by="uma").model_dump_json()


def test_decide_with_view_digest_succeeds(service, secret_review):
    decision = Decision("approve", "rae", digest=service.get_review(secret_review.id).digest)
    assert service.decide(secret_review.id, decision).status == "approve"


def test_decide_with_unmasked_digest_raises_already_decided(service, secret_review):
    with pytest.raises(AlreadyDecided, match="digest"):
        service.decide(secret_review.id, Decision("approve", "rae", digest=secret_review.digest))


def test_restrict_to_owner_hides_other_users_reviews(app, service):
    review = app.create_review("pay 5", user="uma")
    with pytest.raises(NotFound):
        service.restrict_to_owner("ulf").get_review(review.id)
    assert service.restrict_to_owner("ulf").list_pending(owner="uma").reviews == []
    assert service.list_pending().total == 1


def test_apply_to_each_continues_after_error(app, service):
    review = app.create_review("pay 5")
    result = service.apply_to_each(
        ["missing", review.id, review.id],
        lambda review_id: service.decide(review_id, Decision("reject", "rae")),
    )
    assert [view.id for view in result.reviews] == [review.id]
    assert list(result.errors) == ["missing"]


def test_list_fields_describes_declared_arguments(app, service):
    fields = {
        field.name: field
        for field in service.get_detail(app.create_review("pay 5").id).list_argument_fields()
    }
    assert {name for name, field in fields.items() if field.is_required} == {"to", "amount"}
    assert {name for name, field in fields.items() if field.is_text} == {"to", "memo", "speed"}
    assert fields["copies"].is_nullable
    assert fields["copies"].schema["type"] == "array"
