import json
import sqlite3

import pytest
from fastapi.routing import iter_route_contexts

from sayso.agent import Store
from sayso.agent.testing import call
from sayso.guard.errors import InputError
from sayso.web import Tokens, _limits, tokens
from tests.support.web_server import start_web_server

EVERYONE = {"user", "reviewer", "auditor", "admin"}
SERVICES = {"service"}
PUBLIC = EVERYONE | SERVICES | {"nobody"}
DECIDERS = {"user", "reviewer", "admin"}
READERS = {"reviewer", "auditor", "admin"}
AUDITORS = {"auditor", "admin"}
ADMINS = {"admin"}

ALLOWED_ROLES = {
    "GET /signin": PUBLIC,
    "GET /health": PUBLIC,
    "POST /api/session": PUBLIC,
    "GET /": EVERYONE,
    "GET /queue": EVERYONE,
    "GET /api/session": EVERYONE,
    "DELETE /api/session": EVERYONE,
    "GET /api/openapi.json": EVERYONE,
    "GET /api/reviews": EVERYONE,
    "GET /api/reviews/{review}": EVERYONE,
    "POST /api/reviews/{review}/decision": DECIDERS,
    "POST /api/reviews/{review}/claim": DECIDERS,
    "POST /api/reviews/{review}/release": DECIDERS,
    "POST /api/reviews/{review}/pass-up": DECIDERS,
    "POST /api/reviews/{review}/cancel": DECIDERS,
    "GET /grants": EVERYONE,
    "GET /api/grants": EVERYONE,
    "GET /api/grants/{grant}": EVERYONE,
    "POST /api/grants/{grant}/revoke": DECIDERS,
    "POST /api/decisions": DECIDERS,
    "POST /api/calls/{call}/flag": DECIDERS,
    "POST /api/calls": SERVICES,
    "GET /api/calls/{call}": SERVICES,
    "POST /api/calls/{call}/claim": SERVICES,
    "POST /api/calls/{call}/result": SERVICES,
    "POST /api/calls/cancel": SERVICES,
    "GET /chat": DECIDERS,
    "GET /api/chat": DECIDERS,
    "GET /api/chat/threads": DECIDERS,
    "GET /api/chat/events": DECIDERS,
    "POST /api/chat/messages": DECIDERS,
    "POST /api/chat/resume": DECIDERS,
    "POST /api/chat/stop": DECIDERS,
    "GET /audit": READERS,
    "GET /audit/thread": READERS,
    "GET /audit/diff": READERS,
    "GET /audit/policy": READERS,
    "GET /api/audit/policy": READERS,
    "GET /api/audit/calls": READERS,
    "GET /api/audit/threads": READERS,
    "GET /api/audit/timeline": READERS,
    "GET /api/audit/diff": READERS,
    "GET /api/audit/whatif": READERS,
    "GET /guard": READERS,
    "GET /guard/whatif": READERS,
    "GET /api/guard": READERS,
    "GET /api/guard/versions": READERS,
    "GET /api/guard/plots/{name}": READERS,
    "GET /metrics": READERS,
    "GET /audit/replay": AUDITORS,
    "GET /audit/fork": AUDITORS,
    "GET /audit/verify": AUDITORS,
    "GET /api/audit/replay": AUDITORS,
    "GET /api/audit/verify": AUDITORS,
    "GET /api/audit/export": AUDITORS,
    "POST /api/audit/forks": AUDITORS,
    "POST /api/audit/forks/decision": AUDITORS,
    "POST /api/audit/erase": ADMINS,
    "POST /api/guard/pin": ADMINS,
    "POST /api/guard/rollback": ADMINS,
    "GET /tokens": ADMINS,
    "GET /api/tokens": ADMINS,
    "POST /api/tokens": ADMINS,
    "POST /api/tokens/revoke": ADMINS,
}
USER_BY_ROLE = {
    "user": "uma",
    "reviewer": "rae",
    "auditor": "aud",
    "admin": "ada",
    "service": "svc",
}


def sign_in(server, name):
    """Open a session, whose cookie the client stores, and return its CSRF header."""
    response = server.http.post("/api/session", json={"token": server.tokens[name]})
    return {"X-CSRF-Token": response.json()["csrf"]}


def test_routes_allow_exactly_expected_roles(app, server):
    server.tokens["svc"] = Tokens(app.store).create("svc", "service")
    routes = {
        f"{method} {route.path}"
        for route in iter_route_contexts(server.app.routes)
        for method in (route.methods or ())
    }
    allowed_roles = {route: set() for route in routes}
    for route in routes:
        method, path = route.split()
        for role in PUBLIC:
            headers = server.get_auth_headers(USER_BY_ROLE[role]) if role in USER_BY_ROLE else {}
            body = {} if method == "POST" else None
            response = server.http.request(
                method, path.replace("{", "").replace("}", ""), headers=headers, json=body
            )
            assert response.status_code < 500, route
            is_redirected = response.headers.get("location", "").startswith("/signin")
            if response.status_code not in (401, 403) and not is_redirected:
                allowed_roles[route].add(role)
    assert allowed_roles == ALLOWED_ROLES


def test_session_state_change_requires_csrf_token(server):
    sign_in(server, "rae")
    other_session_headers = sign_in(server, "ada")
    session_headers = sign_in(server, "ada")
    for route in ALLOWED_ROLES.keys() - {"POST /api/session"}:
        method, path = route.split()
        for headers in [{}, other_session_headers] if method != "GET" else []:
            response = server.http.request(method, path, json={}, headers=headers)
            assert response.status_code == 403, route
            assert "CSRF" in response.text, route
    response = server.http.post(
        "/api/tokens", json={"name": "new", "role": "user"}, headers=session_headers
    )
    assert response.status_code == 201


def test_sign_in_cookie_is_http_only_and_differs_from_token(server):
    response = server.http.post("/api/session", json={"token": server.tokens["rae"]})
    cookie = response.headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert server.tokens["rae"] not in cookie
    assert response.json()["csrf"] not in server.http.get("/queue").text


def test_sign_in_over_https_sets_secure_cookie(server):
    origin = {"Origin": server.url.replace("http:", "https:")}
    response = server.http.post(
        "/api/session", json={"token": server.tokens["rae"]}, headers=origin
    )
    assert "Secure" in response.headers["set-cookie"]


def test_session_ends_on_sign_out_revocation_and_expiry(server, monkeypatch):
    csrf = sign_in(server, "rae")
    cookies = dict(server.http.cookies)
    assert server.http.get("/api/session").json() == {"name": "rae", "role": "reviewer"}
    server.http.delete("/api/session", headers=csrf)
    server.http.cookies = cookies
    assert server.http.get("/api/session").status_code == 401

    server.http.cookies.clear()
    sign_in(server, "rae")
    assert server.post("ada", "/api/tokens/revoke", name="RAE").status_code == 204
    assert server.get("rae", "/api/session").status_code == 401
    server.post("ada", "/api/tokens", name="rae", role="admin")
    assert server.http.get("/api/session").status_code == 401

    monkeypatch.setattr(tokens, "SESSION_SECONDS", -1)
    sign_in(server, "rob")
    assert server.http.get("/api/session").status_code == 401


def test_revoke_own_token_is_forbidden(server):
    assert server.post("ada", "/api/tokens/revoke", name="Ada").status_code == 403


def test_store_contains_no_token_or_session_secret(app, server):
    csrf = sign_in(server, "rae")
    with sqlite3.connect(app.store.path) as db:
        dump = "\n".join(db.iterdump())
    assert "rae" in dump
    for secret in [*app.tokens.values(), *server.http.cookies.values(), *csrf.values()]:
        assert secret not in dump


def test_tokens_create_authenticate_and_revoke_on_both_databases(store_location):
    with Store(store_location) as store:
        store_tokens = Tokens(store)
        secret = store_tokens.create(" Ana ", "auditor")
        with pytest.raises(InputError, match="already has a token"):
            store_tokens.create("ana", "admin")
        cookie, csrf_token = store_tokens.open_session(secret)
        assert store_tokens.find_principal(secret).name == "Ana"
        assert store_tokens.find_session(cookie).principal.role == "auditor"
        assert store_tokens.find_session(cookie).is_valid_csrf_token(csrf_token)
        store_tokens.revoke("ana")
        assert store_tokens.find_principal(secret) is None
        assert store_tokens.find_session(cookie) is None
        assert store_tokens.list_active() == []


@pytest.mark.parametrize("path", ["/api/session", "/queue"])
def test_rate_limit_blocks_new_tokens_but_not_known_ones(server, path, monkeypatch):
    server.get("rae", path)
    for _ in range(_limits.MAX_AUTH_FAILURES // 2):
        assert server.http.post("/api/session", json={"token": "guess"}).status_code == 401
        server.http.get(path, headers={"Authorization": "Bearer guess"})
    response = server.get("rob", path)
    assert response.status_code == 429
    assert int(response.headers["retry-after"]) > 0
    assert server.get("rae", path).status_code == 200
    monkeypatch.setattr(_limits, "AUTH_FAILURE_WINDOW_SECONDS", 0)
    assert server.get("rob", path).status_code == 200


def test_host_check_accepts_only_known_names(app):
    with start_web_server(app.store, app.tokens, hosts=["Team.test"]) as server:

        def get_status(host):
            return server.http.get("/health", headers={"Host": host}).status_code

        assert {
            get_status(h) for h in ("localhost:1", "[::1]:80", "team.test", "TEAM.test:443")
        } == {200}
        unknown_hosts = [
            "other.test",
            "localhost.other.test",
            "x@localhost",
            "localhost/x",
            "[",
            "",
        ]
        assert {get_status(host) for host in [*unknown_hosts, "localhost:x"]} == {400}


@pytest.mark.parametrize("origin", ["https://other.test", "null", "http://127.0.0.1:1"])
def test_sign_in_from_other_origin_is_forbidden(server, origin):
    body, headers = {"token": server.tokens["rae"]}, {"Origin": origin}
    response = server.http.post("/api/session", json=body, headers=headers)
    assert response.status_code == 403
    assert "set-cookie" not in response.headers


def test_every_response_has_content_security_policy(server):
    for path in ("/queue", "/signin", "/nowhere", "/api/reviews", "/static/main.js", "/tokens"):
        policy = server.get("rae", path).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy


def build_nested_body(depth):
    return '{"action":"edit","digest":"","args":' + '{"a":' * depth + "1" + "}" * (depth + 1)


@pytest.mark.parametrize(
    ("body", "status", "expected_error"),
    [
        (" " * (_limits.MAX_BODY_BYTES + 1), 413, "4,000,000 bytes"),
        (build_nested_body(_limits.MAX_BODY_DEPTH), 400, "deeper than 40"),
        (build_nested_body(100_000), 400, "deeper than 40"),
        ('{"action":"edit","digest":"","args":{"amount":NaN}}', 400, "not valid JSON"),
        ('{"action":"reject","digest":"","reason":"\\ud800"}', 400, "not valid JSON"),
        (b"\xff\xfe", 400, "not valid JSON"),
        ('{"action":"approve"}', 422, "digest: Field required"),
        ('{"action":"approve","digest":"","by":"ada"}', 422, "by: unknown key"),
        ('{"action":"approve","digest":"","args":{}}', 422, "args is required if"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_decide_with_invalid_body_reports_cause(app, store_server, body, status, expected_error):
    review = app.create_review("pay 5")
    headers = store_server.get_auth_headers("rae") | {"Content-Type": "application/json"}
    url = f"/api/reviews/{review.id}/decision"
    response = store_server.http.post(url, content=body, headers=headers)
    assert response.status_code == status
    assert expected_error in response.json()["error"]
    assert app.agent.pending() == [review]


def test_other_users_thread_is_not_found(app, server):
    review = app.create_review("pay 5", user="uma")
    executed_call = next(
        step.record.call for step in app.agent.history(review.thread) if step.kind == "effect"
    )
    assert server.get("ulf", "/api/reviews").json()["reviews"] == []
    assert server.get("ulf", "/api/reviews", thread=review.thread).json()["total"] == 0
    assert "DE89" not in server.get("ulf", "/queue", review=review.id).text
    responses = [
        server.get("ulf", f"/api/reviews/{review.id}"),
        server.decide("ulf", review),
        server.post("ulf", f"/api/calls/{executed_call}/flag"),
        *(
            server.post("ulf", f"/api/reviews/{review.id}/{verb}")
            for verb in ("claim", "release", "pass-up")
        ),
    ]
    for name in ("ulf", "ada"):
        responses += [
            server.get(name, p, thread=review.thread)
            for p in ("/chat", "/api/chat", "/api/chat/events")
        ]
        responses += [server.post(name, "/api/chat/messages", thread=review.thread, text="hello")]
        responses += [server.post(name, "/api/chat/resume", thread=review.thread)]
        responses += [server.post(name, "/api/chat/stop", thread=review.thread)]
    assert {response.status_code for response in responses} == {404}
    references = [{"id": review.id, "digest": review.digest}]
    assert not server.post("ulf", "/api/decisions", action="approve", reviews=references).json()[
        "decided"
    ]
    assert app.agent.pending() == [review]


def test_user_role_sees_no_system_prompt(app, server):
    review = app.create_review("go", call("pay", to="x", amount=41))
    for path in (f"/api/reviews/{review.id}", "/queue"):
        assert "confidential" in server.get("rae", path).text
        assert "confidential" not in server.get("uma", path).text
    assert "confidential" not in server.get("uma", "/chat", thread=review.thread).text


def test_secret_argument_is_masked_everywhere_and_survives_edit(app, server):
    pin = "7391-5524"
    review = app.create_review(
        f"open the front door with {pin}", call("unlock", door="front", pin=pin)
    )
    view = server.get("ada", f"/api/reviews/{review.id}").json()["review"]
    assert view["digest"] != review.digest

    def fetch_all_pages():
        paths = ["/queue", "/api/reviews", f"/api/reviews/{review.id}", "/audit", "/audit/thread"]
        paths += ["/api/audit/timeline", "/api/audit/calls", "/api/audit/export"]
        pages = [server.get("ada", path, thread=review.thread) for path in paths]
        pages += [server.get("uma", path, thread=review.thread) for path in ("/chat", "/api/chat")]
        assert {page.status_code for page in pages} == {200}
        return "".join(page.text for page in pages)

    assert pin not in fetch_all_pages()
    edit = {"digest": view["digest"], "args": view["args"] | {"door": "back"}}
    assert pin not in server.decide("uma", review, "edit", **edit).text
    assert pin not in server.get("uma", "/api/chat/events", thread=review.thread).text
    assert app.unlock_calls == [("back", pin)]
    assert pin not in fetch_all_pages()
    assert review.digest not in fetch_all_pages()


def test_unexpected_error_returns_generic_500(app, server, monkeypatch):
    monkeypatch.setattr(app.agent.queue, "pending", lambda **_: json.loads("private"))
    response = server.get("rae", "/api/reviews")
    assert response.status_code == 500
    assert "see the server log" in response.json()["error"]
