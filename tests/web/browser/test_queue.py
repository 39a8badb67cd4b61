"""The queue in a real browser."""

import re

from playwright.sync_api import expect

from sayso.agent.testing import call
from tests.support.browser import get_button, wait_for_selected_review
from tests.support.web_server import PaymentApp, start_web_server, wait_until

MOBILE_OPTIONS = {"viewport": {"width": 375, "height": 700}}


def test_sign_in_page_signs_in_switches_user_and_signs_out(app, store_server, open_page):
    review = app.create_review("pay 5")
    page = open_page(store_server, None)
    page.goto(f"/queue?review={review.id}")
    page.get_by_label("Token").fill("sayso_wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("wrong or revoked")
    page.get_by_label("Token").fill(app.tokens["rae"])
    page.keyboard.press("Enter")
    wait_for_selected_review(page, review)

    page.goto(
        f"/signin?next=http://localhost:{store_server.url.rpartition(':')[2]}#token={app.tokens['rob']}"
    )
    expect(page.get_by_text("You are signed in as rae")).to_be_visible()
    assert "token" not in page.url
    get_button(page, "Sign in").click()
    page.wait_for_url(f"{store_server.url}/queue")
    get_button(page, "Sign out").click()
    page.wait_for_url("**/signin")
    page.goto("/queue")
    expect(page.get_by_label("Token")).to_be_visible()


def test_queue_shortcuts_navigate_and_decide(app, server, open_page):
    one, two, three, four = (app.create_review(f"pay {amount}") for amount in (11, 12, 13, 14))
    page = open_page(server, "rae")
    press, type_text = page.keyboard.press, page.keyboard.type
    expect(page.locator("blockquote mark.from-user")).to_have_text("11")
    expect(page.locator(".source q mark.from-tool")).to_have_text("DE89370400440532013000")
    press("j")
    wait_for_selected_review(page, two)
    press("k")
    wait_for_selected_review(page, one)
    press("a")
    press("Control+Enter")
    wait_for_selected_review(page, two)
    press("r")
    type_text("a duplicate")
    press("Control+Enter")
    wait_for_selected_review(page, three)
    press("e")
    press("Tab")
    type_text("3")
    press("Control+Enter")
    wait_for_selected_review(page, four)
    press("c")
    expect(page.locator("#review h2").first).to_contain_text("claimed by rae")
    press("u")
    type_text("not mine")
    press("Control+Enter")
    expect(page.locator("#review")).to_contain_text("Passed up by rae")
    wait_until(lambda: len(app.payments) == 2)
    assert sorted(app.paid_amounts) == [3, 11]
    assert "a duplicate" in app.agent.resume(two.thread).reply
    assert [(review.id, review.route) for review in app.agent.pending()] == [(four.id, "escalate")]


def test_queue_key_repeat_approves_only_displayed_review(app, store_server, open_page):
    _, second = app.create_review("pay 1"), app.create_review("pay 2")
    page = open_page(store_server, "rae")
    page.keyboard.press("a")
    page.keyboard.down("Control")
    page.keyboard.down("Enter")
    wait_for_selected_review(page, second)
    page.keyboard.up("Control")
    page.keyboard.press("a")
    page.keyboard.down("Control")
    page.keyboard.down("Enter")
    page.keyboard.up("Control")
    page.keyboard.press("Escape")
    page.keyboard.press("c")
    expect(get_button(page, "Release")).to_be_visible()
    assert [review.id for review in app.agent.pending()] == [second.id]


def test_queue_shortcuts_decide_nothing_while_review_loads(app, store_server, open_page):
    _, second = app.create_review("pay 1"), app.create_review("pay 2")
    page, blocked_routes = open_page(store_server, "rae"), []
    page.route(re.compile(second.id), lambda route: blocked_routes.append(route))
    with page.expect_request(re.compile(second.id)):
        page.keyboard.press("j")
    page.keyboard.press("a")
    page.keyboard.press("Control+Enter")
    page.unroute(re.compile(second.id))
    wait_for_selected_review(page, second)
    assert len(app.agent.pending()) == 2


def test_queue_second_decision_names_first_reviewer(app, server, open_page):
    review = app.create_review("pay 5000")
    rae, rob = open_page(server, "rae"), open_page(server, "rob")
    get_button(rob, "Reject").click()
    rob.get_by_role("textbox", name="Reason").fill("too much")
    get_button(rae, "Approve").click()
    expect(rae.get_by_text("Nothing waits")).to_be_visible()
    rob.keyboard.press("Enter")
    expect(rob.locator("#toasts")).to_contain_text("already approved by rae")
    expect(rob.locator("#review")).to_contain_text("Approved by rae")
    expect(get_button(rob, "Approve")).to_have_count(0)
    app.agent.resume(review.thread)
    assert len(app.payments) == 1


def test_queue_refresh_keeps_selected_review(open_page):
    app = PaymentApp(":memory:", expiry={"ask_seconds": 600})
    with app.agent, start_web_server(app.store, app.tokens) as server:
        page = open_page(server, "rae")
        expect(page.get_by_text("Nothing waits")).to_be_visible()
        first = app.create_review("pay 1")
        wait_for_selected_review(page, first)
        expect(page.locator("#review .due")).to_have_text("10 min left")
        app.create_review("pay 5000")
        server.decide("rob", first, "reject", reason="not ours")
        expect(page.locator("#review")).to_contain_text(
            re.compile("Rejected by rob.*not ours", re.S)
        )
        expect(page).to_have_title("(1) Queue · sayso")
        page.get_by_label("Route").select_option("ask")
        expect(page.get_by_text("Nothing matches")).to_be_visible()
    expect(page.get_by_text("Reconnecting")).to_be_visible()


def test_edit_form_changes_only_modified_fields(app, server, open_page):
    args = {
        "to": "a\u200bb",
        "amount": 5.0,
        "memo": "\nfirst line\n  second <b>line</b>",
        "copies": ["x@mail.test"],
        "reference": 2**62 + 1,
        "extra": {"note": "line\r\nbreak", "big": 2**61 + 1},
    }
    app.create_review("go", call("pay", **args))
    page = open_page(server, "rae")
    get_button(page, "Edit").click()
    form = page.get_by_role("dialog")
    form.get_by_label("amount").fill("1,5")
    get_button(form, "Approve as edited").click()
    expect(form.get_by_role("alert")).to_contain_text("must be a number")
    form.get_by_label("amount").fill("")
    get_button(form, "Approve as edited").click()
    expect(form.get_by_role("alert")).to_contain_text("Field required")
    form.get_by_label("amount").fill("1.5")
    form.get_by_label("speed").select_option(label="express")
    form.get_by_label("notify").select_option(label="true")
    form.get_by_label("copies").fill("x@mail.test\ny@mail.test\n")
    page.keyboard.press("Control+Enter")
    changed = {"amount": 1.5, "speed": "express", "notify": True}
    assert wait_until(lambda: app.payments) == [
        args | changed | {"copies": ["x@mail.test", "y@mail.test"]}
    ]


def test_bulk_approval_leaves_two_approver_review_pending(app, server, open_page):
    app.create_review("pay 9500"), app.create_review("pay 1"), app.create_review("pay 2")
    rae = open_page(server, "rae")
    rae.keyboard.press("x")
    rae.get_by_role("checkbox", name="Select").nth(1).check()
    rae.keyboard.press("Shift+A")
    expect(rae.get_by_role("dialog").get_by_role("listitem")).to_have_count(2)
    rae.keyboard.press("Control+Enter")
    expect(rae.get_by_text("You have approved. It needs a second person.")).to_be_visible()
    wait_until(lambda: app.payments)
    rob = open_page(server, "rob")
    expect(rob.locator("#review")).to_contain_text("1 of 2 approvals")
    get_button(rob, "Approve").click()
    wait_until(lambda: len(app.payments) == 2)
    assert app.paid_amounts == [1, 9500]


def test_outcome_review_is_resolved_on_small_screen(app, server, open_page):
    review = app.create_outcome_review()
    page = open_page(server, "rae", **MOBILE_OPTIONS)
    expect(page.locator("#review")).to_be_hidden()
    page.get_by_role("link", name="outcome unknown").click()
    expect(get_button(page, "Run it again")).to_be_in_viewport()
    expect(get_button(page, "Approve")).to_have_count(0)
    get_button(page, "It took effect").click()
    page.keyboard.type("receipt 77\n")
    expect(page.get_by_text("Nothing waits")).to_be_visible()
    assert "receipt 77" in app.agent.resume(review.thread).reply
    assert app.wire_amounts == [5]


def test_tokens_page_creates_and_revokes_token(store_server, open_page):
    admin = open_page(store_server, "ada", "/tokens")
    admin.get_by_label("Name").fill("Nia")
    get_button(admin, "Create token").click()
    expect(admin.get_by_role("cell", name="Nia", exact=True)).to_be_visible()
    nia = open_page(store_server, None)
    nia.goto(admin.get_by_label("Sign-in link").input_value())
    expect(nia.get_by_role("banner")).to_contain_text("Nia reviewer")
    get_button(admin, "Revoke Nia").click()
    get_button(admin, "Revoke").click()
    expect(nia.get_by_label("Token")).to_be_visible()
