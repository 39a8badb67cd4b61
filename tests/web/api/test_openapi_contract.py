"""Generated requests must cause no server error, and responses must match the OpenAPI schema."""

import os
from itertools import product

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from tests.support.web_server import PaymentApp, start_web_server

EXAMPLE_COUNT = int(os.environ.get("SAYSO_FUZZ_EXAMPLES", "8"))
CHECKS = [not_a_server_error, response_schema_conformance, status_code_conformance]


@pytest.mark.filterwarnings("ignore:Do not use the `random` module")
def test_api_generated_requests_get_conforming_responses(store_location):
    app = PaymentApp(store_location)
    with app.agent, start_web_server(app.agent, app.tokens) as server:
        approved, pending = (
            app.create_review("pay 5", user="ada"),
            app.create_review("pay 6", user="ada"),
        )
        app.agent.approve(approved.id, by="ada")
        valid_ids = {
            "review": pending.id,
            "digest": pending.digest,
            "call": approved.call,
            "thread": approved.thread,
        }
        valid_ids |= {"left": approved.thread, "right": pending.thread}
        schema = schemathesis.openapi.from_dict(server.get("ada", "/api/openapi.json").json())
        schema.config.generation.update(with_security_parameters=False)
        operations = [result.ok() for result in schema.get_all_operations()]
        assert len(operations) > 30
        # Erase runs last, so that the thread exists for the other operations.
        for operation in sorted(operations, key=lambda operation: "erase" in operation.path):
            fuzz_operation(server, operation, valid_ids)


def fuzz_operation(server, operation, valid_ids):
    @settings(
        max_examples=EXAMPLE_COUNT,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(
        st.one_of([operation.as_strategy(generation_mode=m) for m in schemathesis.GenerationMode]),
        st.booleans(),
    )
    def check_case(case, uses_valid_ids):
        """A generated id always gets a 404, so half of the requests use existing ids."""
        for part in (case.path_parameters, case.query, case.body) if uses_valid_ids else ():
            if isinstance(part, dict):
                part.update({name: valid_ids[name] for name in part.keys() & valid_ids.keys()})
        response = case.call(base_url=server.url, headers=server.get_auth_headers("ada"))
        case.validate_response(response, checks=CHECKS)

    check_case()


def test_pages_with_edge_case_values_return_no_server_error(store_location):
    parameters_by_path = {
        "/queue": ["route", "tool", "thread", "assignee", "after", "review"],
        "/chat": ["thread", "first", "search", "after"],
        "/audit": ["text", "tool", "person", "thread", "since", "until", "after", "limit", "view"],
        "/audit/thread": ["thread", "step"],
        "/audit/fork": ["thread", "at"],
        "/audit/verify": ["head"],
        "/guard/whatif": ["wrong", "miss"],
    }
    values = ["\0", " ", "9" * 30, "1e308", "0001-01-01T00:00+23:00"]
    app = PaymentApp(store_location)
    with app.agent, start_web_server(app.store, app.tokens) as server:
        review = app.create_review("pay 5", user="ada")
        for path, names in parameters_by_path.items():
            for name, value in product(names, values):
                response = server.get(
                    "ada",
                    path,
                    **{"thread": review.thread} if name in ("first", "step", "at") else {},
                    **{name: value},
                )
                assert response.status_code < 500, (path, name, value)
        assert server.post("rae", f"/api/reviews/{review.id}/pass-up", reason="a\0b").is_success
        assert server.decide("rae", review, "reject", reason="a\0b").is_success
