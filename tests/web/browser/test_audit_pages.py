"""Searching, exporting and comparing threads in a real browser."""

import re

from playwright.sync_api import expect

from sayso.agent.testing import call
from tests.support.browser import get_button

DATE_AND_TIME = re.compile(r"[A-Z][a-z]{2} \d+, \d{4}, \d\d:\d\d:\d\d")


def test_search_page_exact_match_limits_results_and_export(app, store_server, open_page):
    app.create_review("first", call("pay", to="AC-1", amount=1, memo="café"))
    app.create_review("second", call("pay", to="AC-10", amount=1, memo="AC-1"), user="ulf")
    page = open_page(store_server, "aud", "/audit")
    page.get_by_label("Arguments contain").fill("AC-1")
    page.get_by_label("In the argument").fill("to")
    page.get_by_label("Exact match").check()
    get_button(page, "Search").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody time")).to_have_text(DATE_AND_TIME)
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    table = download.value.path().read_text(encoding="utf-8")
    assert table.startswith("\ufefftime,")
    assert "café" in table
    assert "AC-10" not in table

    page.get_by_role("link", name="Threads").click()
    page.get_by_label("Person, as the owner").fill("ULF")
    page.keyboard.press("Enter")
    expect(page.locator("tbody a")).to_have_text(["thread-2"])
    page.get_by_role("link", name="thread-2").click()
    expect(page.locator(".steps time").first).to_have_text(DATE_AND_TIME)
    page.get_by_role("link", name="Policy").click()
    expect(page.get_by_role("main")).to_contain_text("with two approvers")


def test_diff_page_folds_equal_steps_and_jumps_between_differences(app, store_server, open_page):
    for thread, rejected_turns in [("left", ()), ("right", (0, 2))]:
        for turn in range(4):
            app.script["go"] = [call("pay", to="acme", amount=1), "Done."]
            (review,) = app.agent.send(thread, "go").pending
            decide = app.agent.reject if turn in rejected_turns else app.agent.approve
            decide(review.id, by="rae")
    page = open_page(store_server, "aud", "/audit/diff?left=left&right=right")
    expect(page.get_by_role("heading", level=1)).to_have_text("2 differences")
    equal_row = page.locator(".equal-steps tr").first
    expect(equal_row).to_be_hidden()
    page.get_by_role("link", name="Next").click()
    expect(page.locator(":target")).to_contain_text("Difference 2 of 2")
    page.keyboard.press("k")
    expect(page.locator(":target")).to_contain_text("Difference 1 of 2")
    page.locator(".equal-steps > summary").first.click()
    expect(equal_row).to_be_visible()
