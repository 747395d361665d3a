"""End-to-end tests of the review page, served by the real command."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from edgerecog import open_gallery
from edgerecog.footage.review import open_review
from tests.enrollment.samples import list_labels
from tests.markers import needs_chromium
from tools.testing.harness import DEFAULT_TIMEOUT_S, find_free_port
from tools.testing.web_client import PHONE, open_browser

MARKUP = "<img src=x onerror=alert(1)> Škoda"
SUGGESTIONS = ["Alder", "Birch", "Cedar", "Douglas Fir", MARKUP]
DOUBLE_TAP_TIMEOUT_MS = 900

expect.set_options(timeout=DEFAULT_TIMEOUT_S * 1000)


@pytest.fixture
def review_directory(edgerecog, unlabeled_photos, tmp_path):
    edgerecog(f"gallery discover {unlabeled_photos} -o review --no-naming --no-review")
    with open_review(tmp_path / "review") as review:
        review.add_suggestions(lambda entries: SUGGESTIONS if len(entries) > 1 else [])
    return tmp_path / "review"


@contextmanager
def serve_review(directory):
    """Resume the review in a child process, and yield its link. Ctrl-C must end it with status 0."""
    arguments = [
        "gallery",
        "discover",
        "-o",
        directory,
        "--no-naming",
        "--web",
        f"127.0.0.1:{find_free_port()}",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "edgerecog", *arguments], stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            yield child.stdout.readline().strip()
        finally:
            child.send_signal(signal.SIGINT)
            child.communicate(timeout=DEFAULT_TIMEOUT_S)
    assert child.returncode == 0


def tap_button(page, name):
    page.wait_for_timeout(DOUBLE_TAP_TIMEOUT_MS)
    page.get_by_role("button", name=name, exact=True).first.tap()


@needs_chromium
def test_review_page_confirms_corrects_and_resumes(review_directory):
    gallery_path = review_directory / "discovered.gallery"
    with open_browser(**PHONE) as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        selected = page.locator("#review-members input:checked")
        with serve_review(review_directory) as link:
            page.goto(link.partition("#")[0])
            expect(page.get_by_role("alert")).to_contain_text("open the link")
            page.goto(link)
            expect(selected).to_have_count(3)
            expect(page.locator("#review-suggestions button")).to_have_text(SUGGESTIONS)
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
            assert "token" not in page.url
            assert not gallery_path.exists()

            page.locator("#review-members img").first.tap()
            tap_button(page, MARKUP)
            expect(page.get_by_role("status")).to_have_text("1 of 3 groups reviewed")
            assert list_labels(open_gallery(gallery_path)) == [MARKUP] * 2
            expect(selected).to_have_count(2)
            tap_button(page, "Birch")
            expect(page.get_by_role("status")).to_have_text("2 of 3 groups reviewed")
            tap_button(page, "Undo: group 2 is Birch")
            expect(page.get_by_role("status")).to_have_text("1 of 3 groups reviewed")
            assert open_gallery(gallery_path).labels == (MARKUP,)
            tap_button(page, "Skip")
            expect(page.locator("h2")).to_have_text("Group 3: 1 vehicle")

        tap_button(page, "Skip")
        expect(page.get_by_role("alert")).to_contain_text("no response")

        with serve_review(review_directory) as link:
            page.goto(link)
            expect(page.get_by_role("status")).to_have_text("2 of 3 groups reviewed")
            expect(selected).to_have_count(1)
            expect(page.locator("#label-options option[value='Škoda Fabia']")).to_have_text("Skoda Fabia")
            page.get_by_label("Make and model").fill("Elm")
            tap_button(page, "Confirm")
            expect(page.locator("#review-done")).to_contain_text("has 2 names")
            tap_button(page, "Change")
            expect(selected).to_have_count(2)
            tap_button(page, "Alder")
            expect(page.locator("#review-decided")).to_contain_text("Alder (3 vehicles)")
        assert list_labels(open_gallery(gallery_path)) == ["Alder", "Alder", "Elm"]
        assert not errors


def test_review_server_refuses_missing_token_foreign_host_and_foreign_origin(review_directory):
    with serve_review(review_directory) as link:
        url = urlsplit(link)
        authorized = {"Authorization": f"Bearer {url.fragment.removeprefix('token=')}"}

        def send_request(method, path, headers, body=None):
            connection = HTTPConnection(url.hostname, url.port, timeout=DEFAULT_TIMEOUT_S)
            connection.request(method, path, body, headers)
            status = connection.getresponse().status
            connection.close()
            return status

        skip_request = ("POST", "/api/clusters/1/reset")
        body = b'{"skipped": true}'
        for path in ("/api/clusters", "/api/vehicles/00", "/api/model-names"):
            assert send_request("GET", path, {}) == 401
        assert send_request(*skip_request, {}, body) == 401
        assert send_request(*skip_request, authorized | {"Host": "other.example"}, body) == 403
        assert send_request(*skip_request, authorized | {"Origin": "http://other.example"}, body) == 403
        assert send_request(*skip_request, authorized, b"[") == 400
        assert send_request(*skip_request, authorized, body) == 200
        assert send_request("GET", "/api/vehicles/00", authorized) == 404
    assert not (review_directory / "web-token").exists()
