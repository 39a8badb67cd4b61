from playwright.sync_api import expect

from sayso.agent.testing import call
from tests.support.browser import get_button, wait_for_selected_review


def test_remember_dialog_gives_grant_that_grants_page_revokes(app, store_server, open_page):
    review = app.create_review("pay acme", call("pay", to="<b>acme</b>", amount=5))
    page = open_page(store_server, "rae")
    wait_for_selected_review(page, review)
    page.keyboard.press("m")
    page.get_by_label("The threads of all users").check()
    page.get_by_label("For how long?").select_option("One day")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#toasts")).to_contain_text("applies in the threads of all users")
    (grant,) = app.agent.grants.list_grants().grants
    assert (grant.remember, grant.expires_at) == ("everyone", grant.created_at + 86_400)
    page.get_by_role("link", name="Grants").click()
    expect(page.get_by_role("article")).to_contain_text("<b>acme</b>")
    get_button(page, "Revoke").click()
    get_button(page, "Revoke it").click()
    expect(page.get_by_role("heading", name="No grants")).to_be_visible()
    assert app.agent.grants.get_grant(grant.id).revoked_by == "rae"
