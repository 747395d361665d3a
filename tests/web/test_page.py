"""End-to-end tests of the set-up page, in Chromium with a phone's viewport."""

import time

import cv2
from playwright.sync_api import expect

from edgerecog import synthetic
from edgerecog.gallery import open_gallery, save_gallery
from tests.enrollment.samples import build_synthetic_templates
from tests.markers import needs_chromium
from tests.web.phone import fits_viewport, open_tab, save_screenshot
from tools.testing.web_client import start_gate_with_page

pytestmark = needs_chromium

MARKUP = "<img src=x onerror=alert(1)> Škoda"
DOUBLE_TAP_TIMEOUT_MS = 1000


def test_page_empty_gallery_workflow_ends_in_recognized_vehicle(run_directory, page):
    with start_gate_with_page(run_directory) as gate:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        base_url = gate.link.partition("#")[0]
        page.goto(base_url)
        page.get_by_label("Token").fill(gate.link)
        page.get_by_role("button", name="Open").tap()
        expect(page.locator("#warnings")).to_contain_text("No plate in view")

        assert gate.play_passage(0, 20)["outcome"] == "unknown"
        group = open_tab(page, "Teach").locator(".cards form")
        group.get_by_label("Make and model").fill(MARKUP)
        gate.play_passage(0, 21)
        page.get_by_role("button", name="Show new passages").tap()
        expect(group.locator("img[src^=blob]")).to_have_count(2)
        assert fits_viewport(page)
        group.get_by_role("button", name="Teach").tap()
        expect(group).to_have_count(0)
        assert gate.play_passage(0, 22)["label"] == MARKUP

        latest = open_tab(page, "History").locator(".passage", has_text="#3")
        expect(latest.locator(".name b")).to_contain_text(MARKUP)
        latest.get_by_text("Why?").tap()
        expect(latest.locator(".explanation img").first).not_to_have_js_property("naturalWidth", 0)
        assert fits_viewport(page)
        latest.get_by_label("Make and model").fill("Birch")
        latest.get_by_role("button", name="Teach").tap()
        expect(latest.locator(".name b")).to_have_text("Birch")
        save_screenshot(page, "corrected")
        page.locator("#toast").get_by_text("Undo").tap()
        expect(latest.locator(".name b")).to_have_text(MARKUP)

        cv2.imwrite(str(run_directory / "rear.jpg"), synthetic.render_photo(2, 0))
        upload = open_tab(page, "Teach").locator("#upload")
        upload.get_by_label("Photos").set_input_files(run_directory / "rear.jpg")
        upload.get_by_label("Make and model").fill("Cedar")
        upload.get_by_role("button", name="Upload").tap()
        expect(page.locator("#toast")).to_contain_text("taught “Cedar”")

        rows = open_tab(page, "Labels").locator(".list .row")
        page.once("dialog", lambda prompt: prompt.accept("Alder"))
        rows.filter(has_text=MARKUP).get_by_text("Rename").tap()
        rows.filter(has_text="Cedar").get_by_text("Delete").tap()
        expect(rows.locator("b")).to_have_text(["Alder"])
        with page.expect_download() as download:
            page.get_by_text("Download the gallery").tap()
        assert open_gallery(download.value.path()).labels == ("Alder",)

        gate.park_vehicle(1, 20)
        open_tab(page, "Aim")
        expect(page.locator("#warnings")).to_contain_text("A good view")
        expect(page.locator("#outlines polygon")).to_have_count(2)
        page.get_by_role("button", name="Draw the lane").tap()
        for x, y in [(3, 3), (90, 3), (90, 90)]:
            page.locator("svg").tap(position={"x": x, "y": y})
        page.get_by_text("Save the lane").tap()
        expect(page.locator("#warnings")).to_contain_text("Outside the lane")
        assert gate.call_api("view")["lane"][0] == [0, 0]

        page.evaluate("localStorage.clear()")
        page.goto(gate.link)
        expect(page).to_have_url(f"{base_url}#aim")
        expect(page.locator("#status")).to_contain_text("camera up")
    assert all(url.startswith((base_url, "blob:", "data:")) and not url.endswith("/x") for url in requests)


def double_tap(page, button, wait_for_result):
    """Tap twice at one position, the second time once the page shows the result of the first.

    The input timestamps are 200 ms apart, however long a loaded machine takes to respond.
    """
    expect(button).to_be_enabled()
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    position = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    session = page.context.new_cdp_session(page)
    started_at_s = time.time()
    for delay_s in (0, 0.2):
        for kind, points in (("touchStart", [position]), ("touchEnd", [])):
            event = {"type": kind, "touchPoints": points, "timestamp": started_at_s + delay_s}
            session.send("Input.dispatchTouchEvent", event)
        wait_for_result()
    page.wait_for_timeout(DOUBLE_TAP_TIMEOUT_MS)


def test_page_double_tap_or_stale_undo_changes_nothing_more(run_directory, page):
    gallery = (
        build_synthetic_templates("Alder", 0)
        .concatenate(build_synthetic_templates("Birch", 1))
        .concatenate(build_synthetic_templates("Cedar", 2))
    )
    gallery = gallery.concatenate(build_synthetic_templates("Hazel", 4, (0,)))
    save_gallery(gallery, run_directory / "fleet.gallery")
    with (
        start_gate_with_page(run_directory, "--gallery", run_directory / "fleet.gallery") as gate,
    ):

        def get_labels():
            return [row["label"] for row in gate.call_api("labels")["labels"]]

        gate.call_api("delete", {"label": "Hazel"})
        page.goto(gate.link)
        rows = open_tab(page, "Labels").locator(".list .row")
        toast = page.locator("#toast")
        undo = page.locator("#undo")
        double_tap(
            page, rows.first.get_by_text("Delete"), lambda: expect(rows.first).to_contain_text("Birch")
        )
        assert get_labels() == ["Birch", "Cedar"]

        rows.first.get_by_text("Delete").tap()
        expect(toast).to_contain_text("deleted “Birch”")
        gate.call_api("rename", {"label": "cedar", "to": "Zeder"})
        toast.get_by_role("button", name="Undo").tap()
        expect(toast).to_contain_text("nothing was undone")
        assert get_labels() == ["Zeder"]

        expect(undo).to_contain_text("renamed")
        double_tap(page, undo, lambda: expect(undo).to_contain_text("deleted “Birch”"))
        assert get_labels() == ["Cedar"]

        cv2.imwrite(str(run_directory / "rear.png"), synthetic.render_photo(3, 0))
        upload = open_tab(page, "Teach").locator("#upload")
        for label, expected in [("Damson", "taught “Damson”"), ("Elm", "every entry of “Damson”")]:
            upload.get_by_label("Photos").set_input_files(run_directory / "rear.png")
            upload.get_by_label("Make and model").fill(label)
            upload.get_by_role("button", name="Upload").tap()
            expect(toast).to_contain_text(expected)
            page.wait_for_timeout(DOUBLE_TAP_TIMEOUT_MS)
        assert get_labels() == ["Cedar", "Damson"]

        open_tab(page, "Aim")
        expect(page.locator("#live")).to_be_visible()
        page.get_by_role("button", name="Draw the lane").tap()
        for x, y in [(20, 20), (300, 20), (60, 150), (160, 150)]:
            page.locator("svg").tap(position={"x": x, "y": y})
        page.get_by_text("Save the lane").tap()
        expect(toast).to_contain_text("crosses itself")
        assert gate.call_api("view")["lane"] is None
        page.get_by_text("Remove last corner").tap()
        expect(toast).to_be_hidden()
