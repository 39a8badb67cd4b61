"""The guard page's figures and cost preview in a real browser."""

from playwright.sync_api import expect

from sayso.gate import status
from sayso.web import Tokens
from tests.support.learning_agent import PaymentAgentHarness, fit_certified_guard
from tests.support.web_server import start_web_server


def test_guard_page_figures_update_and_equal_terminal(app, store_server, open_page):
    page = open_page(store_server, "aud", "/guard")
    expect(page.get_by_role("heading", level=1)).to_have_text("No calls yet")
    app.create_review("pay 5")
    expect(page.get_by_role("heading", level=1)).to_have_text("50% of interruptions saved")
    expect(page.locator("#unattended b")).to_have_text(["1 50%", "0 0%", "0 0%"])
    expect(page.locator("#advice")).to_contain_text("Decide 1 waiting review")
    assert "1 of the last 2 calls (50%)" in str(status(app.store))


def test_cost_preview_refuses_invalid_cost_and_names_new_certificate(open_page):
    agent = PaymentAgentHarness(guard=fit_certified_guard()).agent
    tokens = {"aud": Tokens(agent.store).create("aud", "auditor")}
    with agent, start_web_server(agent.store, tokens) as server:
        page = open_page(server, "aud", "/guard")
        preview, wrong_cost = page.locator("#whatif"), page.get_by_label("A wrong act")
        expect(preview).to_contain_text("With these costs")
        expect(preview).not_to_contain_text("new certificate")
        for invalid_cost in ("-1", ""):
            wrong_cost.fill("200")
            expect(preview).to_contain_text("This change needs a new certificate.")
            wrong_cost.fill(invalid_cost)
            expect(preview.locator(".error")).to_contain_text("A wrong act: ")
            expect(preview).not_to_contain_text("With these costs")
