"""Locators and waits for browser tests."""

from playwright.sync_api import expect


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def wait_for_selected_review(page, review):
    """Wait until the queue page shows `review` and accepts shortcuts."""
    expect(page.locator(f"#review[data-subject='{review.id}']:not([inert])")).to_be_visible()
    expect(page.locator("#review .review-actions button:disabled, [aria-busy]")).to_have_count(0)
