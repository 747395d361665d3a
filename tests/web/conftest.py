"""One browser for all tests of a module, with a fresh profile for each test."""

import pytest

from tests.web.phone import TIME_ZONE
from tools.testing.harness import DEFAULT_TIMEOUT_S
from tools.testing.web_client import PHONE, launch_browser


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page at a phone's size. The test fails if a script raises an exception."""
    errors = []
    page = browser.new_page(**PHONE, timezone_id=TIME_ZONE, locale="en-GB")
    page.set_default_timeout(DEFAULT_TIMEOUT_S * 1000)
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors
