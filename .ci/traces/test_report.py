"""The HTML report, driven in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, run):
    """The report. It must raise no error, and load nothing but pages of its own."""
    page, trouble = browser.new_page(viewport={"width": 1300, "height": 1100}), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda it: it.url.endswith(".html") or trouble.append(it.url))
    page.goto((run.folder / "run.html").as_uri())
    expect(page.locator("#range")).to_contain_text(" to ")
    yield page
    page.close()
    assert trouble == []


def view(page):
    """The start and end of what the timeline shows, in nanoseconds."""
    return [float(page.locator("#range").get_attribute(f"data-{end}")) for end in ("from", "to")]


def point_at(page, lane, time):
    label = page.locator(".labels > div", has_text=lane).first.bounding_box()
    canvas, (start, end) = page.locator("canvas").bounding_box(), view(page)
    x = canvas["x"] + canvas["width"] * (time - start) / (end - start)
    page.mouse.move(x, label["y"] + label["height"] / 2)
    return x, label["y"] + label["height"] / 2


@pytest.fixture(scope="module")
def pulled_at(run):
    return run.entries("--kind", "applied", "--grep", "link-drop")[0]["picoseconds"] // 1000


def test_the_users_text_stays_text(page, run):
    expect(page.locator("h1")).to_have_text(run.description)
    expect(page.locator("#scenario")).to_contain_text("<b>more</b>")
    expect(page.locator("img, h1 *")).to_have_count(0)


def test_it_gives_the_verdict_and_has_every_group_of_lanes(page):
    expect(page.locator(".verdict")).to_have_text("Passed recovered (unexpected-disconnect)")
    groups = ["Faults", "Link", "Software", "Engines", "Queues", "Throughput", "Temperature"]
    expect(page.locator(".labels b:not(:empty)")).to_have_text([*groups, "Power"])


def test_a_bar_explains_itself_and_a_click_fits_it(page, pulled_at):
    place = point_at(page, "link-drop", pulled_at + 400e6)
    expect(page.locator("#tip")).to_contain_text("link-drop for 800 ms")
    page.mouse.click(*place)
    assert view(page)[1] - view(page)[0] == pytest.approx(1000e6)


def test_the_wheel_zooms_about_the_pointer_and_dragging_moves(page, pulled_at):
    whole, picture = view(page), page.locator("canvas").screenshot()
    x, y = point_at(page, "Throughput", pulled_at)
    page.mouse.wheel(0, -600)
    expect(page.locator("#range")).not_to_have_attribute("data-from", "0")
    start, end = view(page)
    assert start < pulled_at < end and end - start < whole[1] / 5
    assert page.locator("canvas").screenshot() != picture

    page.mouse.down()
    page.mouse.move(x - 100, y)
    page.mouse.up()
    assert view(page)[0] > start
    page.get_by_role("button", name="Whole run").click()
    assert view(page) == whole


def test_events_can_be_filtered_and_lead_to_their_place(page, pulled_at):
    page.get_by_role("searchbox").fill("LINK-DROP")
    rows = page.locator("#events tr:visible")
    expect(rows).to_have_count(2)
    rows.first.click()
    assert sum(view(page)) / 2 == pytest.approx(pulled_at)


def test_the_index_of_several_runs_leads_to_each(page, run):
    shutil.copy(run.folder / "run.toml", run.folder / "odd #1 <name>.toml")
    run.egpusim("run", "run.toml", "odd #1 <name>.toml", "--report", "all.html")
    page.goto((run.folder / "all.html").as_uri())
    expect(page.locator("h1")).to_have_text("2 passed, 0 failed")
    page.get_by_role("link", name="odd #1 <name>.toml").click()
    expect(page.locator("h1")).to_have_text(run.description)
