"""Helpers for tests that drive the page at a phone's size. Set SCREENSHOT_DIRECTORY to keep screenshots."""

import os
from pathlib import Path

from playwright.sync_api import expect

from tools.testing.harness import DEFAULT_TIMEOUT_S

TIME_ZONE = "Asia/Kolkata"  # Its offset is not a whole number of hours.

expect.set_options(timeout=DEFAULT_TIMEOUT_S * 1000)


def open_tab(page, name):
    page.get_by_role("link", name=name).tap()
    section = page.locator(f"section#{name.lower()}")
    expect(section).to_be_visible()
    return section


def fits_viewport(page):
    return page.evaluate(
        "[document.documentElement, ...document.querySelectorAll('section')]"
        ".every((element) => element.scrollWidth <= Math.min(element.clientWidth, screen.width))"
    )


def refresh_page(page):
    """Make the page poll now, and return once a whole poll that began after the call has been rendered."""
    for _ in range(2):
        with page.expect_request("**/api/status"):
            page.evaluate("dispatchEvent(new Event('changed'))")


def save_screenshot(page, name):
    if directory := os.environ.get("SCREENSHOT_DIRECTORY"):
        page.screenshot(path=Path(directory) / f"{name}.png")
