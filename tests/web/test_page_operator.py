"""An operator's daily use of the page, in Chromium with a phone's viewport, on one gate with a history."""

import csv
import time
from collections import Counter
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import cv2
import pytest
from playwright.sync_api import expect

from edgerecog import synthetic
from edgerecog.gallery import save_gallery
from tests.enrollment.samples import build_synthetic_templates
from tests.markers import needs_chromium
from tests.web.phone import TIME_ZONE, fits_viewport, open_tab, refresh_page, save_screenshot
from tools.testing.harness import wait_until
from tools.testing.journals import generate_events, write_journal
from tools.testing.web_client import PHONE, start_gate_with_page

pytestmark = needs_chromium

EVENTS = list(generate_events(600, time.time(), 4 * 86_400))
LANE = [[0.1, 0], [1, 0], [1, 1], [0.1, 1]]
TABS = ("Aim", "History", "Teach", "Labels")


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    """A gate with `EVENTS` in its journal, followed by one stored unknown passage."""
    directory = tmp_path_factory.mktemp("page")
    write_journal(directory / "state" / "journal.sqlite", EVENTS)
    gallery = build_synthetic_templates("Alder", 0, (0, 1, 2)).concatenate(
        build_synthetic_templates("Birch", 1)
    )
    save_gallery(gallery, directory / "fleet.gallery")
    with start_gate_with_page(directory, "--gallery", directory / "fleet.gallery") as gate:
        assert gate.play_passage(2, 20)["outcome"] == "unknown"
        yield gate


def get_local_time(event):
    return datetime.fromisoformat(event.time).astimezone(ZoneInfo(TIME_ZONE))


def count_entries(gate):
    return {row["label"]: row["entries"] for row in gate.call_api("labels")["labels"]}


def test_history_filters_chart_and_export_agree_with_journal_in_local_time(gate, page):
    page.goto(gate.link)
    history = open_tab(page, "History")
    rows = history.locator(".passage")
    expect(rows).to_have_count(25)
    assert rows.first.bounding_box()["height"] < 60
    assert fits_viewport(page)
    save_screenshot(page, "history")

    day = get_local_time(EVENTS[-1]).date() - timedelta(2)
    history.get_by_label("Day", exact=True).select_option("range")
    history.get_by_label("From").fill(str(day))
    history.get_by_label("To", exact=True).fill(str(day))
    expected = [event for event in EVENTS if get_local_time(event).date() == day]
    expect(history.locator("#history-count")).to_have_text(f"{len(expected)} passages")
    hour_counts = Counter(get_local_time(event).hour for event in expected)
    titles = history.locator(".hours > *").evaluate_all("(columns) => columns.map(({ title }) => title)")
    assert [int(title.split()[1]) for title in titles] == [hour_counts[hour] for hour in range(24)]

    expected = [event for event in expected if event.label == "Alder"]
    alder_row = history.locator(".model", has_text="Alder")
    expect(alder_row.locator(".count")).to_have_text(str(len(expected)))
    alder_row.tap()
    color = next(event.color for event in expected if event.color)
    history.get_by_label("Color").select_option(color)
    expected = [event for event in expected if event.color == color]
    expect(rows).to_have_count(len(expected))
    save_screenshot(page, "history-filtered")
    with page.expect_download() as download:
        history.get_by_text("Export CSV").tap()
    exported = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert [(row["id"], row["local_time"]) for row in exported] == [
        (event.id, f"{get_local_time(event):%Y-%m-%d %H:%M:%S}") for event in expected
    ]

    history.get_by_label("Outcome").select_option("unknown")
    expect(rows).to_have_count(0)
    expect(history.locator(".list")).to_have_attribute("data-empty", "No passage matches these filters.")


def test_history_paging_and_tab_changes_retain_position(gate, page):
    page.goto(gate.link)
    history = open_tab(page, "History")
    history.get_by_role("button", name="Older").tap()
    expect(history.locator("#pager")).to_contain_text("26–50 of")
    expect(history.locator(".passage").first).to_be_in_viewport()
    save_screenshot(page, "history-page-2")
    history.evaluate("(section) => section.scrollTo(0, 700)")
    assert open_tab(page, "Labels").evaluate("(section) => section.scrollTop") == 0
    assert open_tab(page, "History").evaluate("(section) => section.scrollTop") == 700


def test_why_unknown_passage_gives_reason_and_drawings_that_fit(gate, page):
    page.goto(gate.link)
    row = open_tab(page, "History").locator(".passage", has_text=f"#{len(EVENTS) + 1}")
    row.get_by_text("Why?").tap()
    expect(row.locator(".reasons")).to_contain_text("Unknown, because")
    expect(row.locator(".explanation summary").nth(1)).to_contain_text("Compared with")
    images = row.locator(".explanation img:visible")
    expect(images).to_have_count(3)
    for image in images.all():
        assert 300 < image.bounding_box()["width"] <= PHONE["viewport"]["width"]
    assert fits_viewport(page)
    row.evaluate("(row) => row.scrollIntoView()")
    save_screenshot(page, "why")
    images.last.scroll_into_view_if_needed()
    save_screenshot(page, "why-candidate")


def test_new_passage_while_typing_moves_no_field(gate, page, browser):
    with browser.new_page(**PHONE) as second_page:
        fields = []
        for tab_page, tab in [(page, "History"), (second_page, "Teach")]:
            tab_page.goto(gate.link)
            section = open_tab(tab_page, tab)
            if tab == "History":
                section.get_by_text("Why?").first.tap()
                expect(section.locator(".explanation img").first).to_be_visible()
            field = section.get_by_label("Make and model").nth(0 if tab == "History" else -1)
            expect(section.locator("img[src^=blob]").first).to_be_visible()
            field.fill("Haz")
            fields.append((field.element_handle(), field.bounding_box()))

        assert gate.play_passage(2, 21)["outcome"] == "unknown"
        expect(page.get_by_role("button", name="Show 1 new")).to_be_visible()
        expect(second_page.get_by_role("button", name="Show new passages")).to_be_visible()
        for field, box in fields:
            assert (field.bounding_box(), field.input_value()) == (box, "Haz")
            assert field.evaluate("(field) => field === document.activeElement")
        save_screenshot(page, "typing")
        page.get_by_role("button", name="Show 1 new").tap()
        expect(page.locator(".passage").first).to_contain_text(f"#{len(EVENTS) + 2}")


def test_labels_picture_removal_and_advice_and_empty_search(gate, page):
    page.goto(gate.link)
    labels = open_tab(page, "Labels")
    alder = labels.locator(".label", has_text="Alder")
    expect(labels.locator(".label", has_text="Birch")).to_contain_text("More pictures would help")
    alder.get_by_text("3 pictures").tap()
    expect(alder.locator("img[src^=blob]")).to_have_count(3)
    alder.get_by_role("button", name="Remove").last.tap()
    expect(alder.locator("img")).to_have_count(2)
    expect(alder).to_contain_text("More pictures would help")
    assert count_entries(gate)["Alder"] == 2
    save_screenshot(page, "labels")
    alder.get_by_text("Restore 1 removed picture").tap()
    expect(alder.locator("img")).to_have_count(3)

    labels.get_by_label("Find a label").fill("zz")
    expect(labels.locator(".list")).to_have_attribute("data-empty", "Nothing matches “zz”.")


def test_network_cut_alerts_then_pictures_and_errors_recover(gate, page):
    page.route("**/picture", lambda route: route.abort())
    page.goto(gate.link)
    with page.expect_event("requestfailed"):
        group = open_tab(page, "Teach").locator(".cards form").first
    page.context.set_offline(True)
    group.get_by_label("Make and model").fill("Hazel")
    group.get_by_role("button", name="Teach").tap()
    expect(page.locator("#toast")).to_contain_text("does not answer")
    expect(page.locator("#alert")).to_contain_text("The gate does not answer")
    save_screenshot(page, "offline")

    page.unroute("**/picture")
    page.context.set_offline(False)
    expect(group.locator("img").first).not_to_have_js_property("naturalWidth", 0)
    expect(page.locator("#toast")).to_be_hidden()
    expect(page.locator("#alert")).to_be_hidden()
    expect(group.get_by_label("Make and model")).to_have_value("Hazel")


def test_error_covers_no_control_and_clears_when_dismissed_or_cured(gate, page):
    page.goto(gate.link)
    teach = open_tab(page, "Teach")
    group = teach.locator(".cards form").first
    toast = page.locator("#toast")
    expect(group).to_be_visible()
    for checkbox in group.get_by_role("checkbox").all():
        checkbox.uncheck()
    group.get_by_label("Make and model").fill("Hazel")
    group.get_by_label("Make and model").press("Enter")
    expect(toast).to_contain_text("tick at least one picture")
    section_box = teach.bounding_box()
    assert section_box["y"] + section_box["height"] <= toast.bounding_box()["y"]
    save_screenshot(page, "error")
    toast.get_by_role("button", name="Dismiss").tap()
    expect(toast).to_be_hidden()

    group.get_by_label("Make and model").press("Enter")
    expect(toast).to_be_visible()
    group.get_by_role("checkbox").first.check()
    expect(toast).to_be_hidden()


def test_upload_many_photos_shows_progress_and_is_one_undo_step(gate, page, tmp_path):
    paths = [tmp_path / f"{seed}.jpg" for seed in range(22)]
    photo = synthetic.render_photo(3, 0)
    for index, path in enumerate(paths[:-1]):
        cv2.imwrite(str(path), photo[index:])
    paths[-1].write_text("not a photo")
    initial_counts = count_entries(gate)
    page.goto(gate.link)
    upload = open_tab(page, "Teach").locator("#upload")
    upload.get_by_label("Photos").set_input_files(paths)
    upload.get_by_label("Make and model").fill("Damson")
    toast = page.locator("#toast")

    held_routes = []
    page.route("**/api/upload", lambda route: held_routes.append(route))
    upload.get_by_role("button", name="Upload").tap()
    for photo_number in (1, 2, 3):
        expect(toast).to_contain_text(f"photo {photo_number} of 22")
        wait_until(lambda: page.evaluate("true") and held_routes)  # Playwright runs routes during its calls.
        if photo_number < 3:
            held_routes.pop().continue_()
    assert 0 < toast.locator("progress").evaluate("(progress) => progress.value") < 0.2
    save_screenshot(page, "upload")
    held_routes.pop().abort()
    expect(toast).to_contain_text("cut off")
    assert count_entries(gate) == initial_counts

    page.unroute("**/api/upload")
    upload.get_by_label("Make and model").press("Enter")
    expect(toast).to_contain_text("taught “Damson” from 21 pictures")
    expect(toast).to_contain_text("Skipped 21.jpg")
    toast.get_by_role("button", name="Undo").tap()
    expect(toast).to_contain_text("undone")
    assert count_entries(gate) == initial_counts


def test_clear_lane_undo_or_restore_after_reload_brings_it_back(gate, page):
    gate.call_api("lane", {"lane": LANE})
    for button_name in ("Undo", "Restore the last lane"):
        page.goto("about:blank")
        page.goto(gate.link)
        page.get_by_text("Use the whole picture").tap()
        expect(page.locator("#toast")).to_contain_text("the whole picture counts")
        assert gate.call_api("view")["lane"] is None
        if button_name != "Undo":
            page.reload()
        page.get_by_role("button", name=button_name).tap()
        expect(page.locator("#toast")).to_contain_text("the lane is saved")
        assert gate.call_api("view")["lane"] == LANE
    gate.call_api("lane", {"lane": None})


def test_token_wrong_one_is_reported_and_old_link_keeps_session(gate, page):
    base_url = gate.link.partition("#")[0]
    page.goto(base_url)
    page.get_by_label("Token").fill("wrong")
    page.get_by_role("button", name="Open").tap()
    expect(page.locator("#login")).to_contain_text("That token is wrong")
    save_screenshot(page, "wrong-token")

    page.goto(gate.link)
    expect(page.locator("#status")).to_contain_text("camera up")
    page.goto("about:blank")
    page.goto(f"{base_url}#token=old")
    expect(page.locator("#toast")).to_contain_text("still signed in")
    page.reload()
    expect(page.locator("#status")).to_contain_text("camera up")


def test_frozen_or_down_camera_is_announced_on_every_tab(gate, page):
    gate.park_vehicle(0, 20)
    page.goto(gate.link)
    expect(page.locator("#warnings")).to_contain_text("A good view")
    alert = page.locator("#alert")
    expect(alert).to_be_hidden()

    sprite = synthetic.animate_passage(synthetic.draw_vehicle(0, 20), -2, wait_s=9)
    gate.camera.show([next(iter(synthetic.render_frames(synthetic.draw_road(), [sprite], 1)))])
    for tab in TABS:
        open_tab(page, tab).evaluate("(section) => section.scrollTo(0, 5000)")
        expect(alert).to_contain_text("The camera is frozen")
        expect(alert).to_be_in_viewport(ratio=1)
        if tab == "Aim":
            expect(page.locator("#warnings")).to_have_text("No live picture from the camera.")
        refresh_page(page)
        save_screenshot(page, f"frozen-{tab.lower()}")

    gate.camera.show(synthetic.render_frames(synthetic.draw_road(), [], 1))
    expect(alert).to_be_hidden()
    gate.camera.hung = True
    expect(alert).to_contain_text("The camera is down")
    gate.camera.hung = False
