"""Finding a query, a failure and a task on the page: on a desk and on a phone, by keyboard alone."""

import re
import time

import pytest
from browser import opened, pixels
from playwright.sync_api import expect

import millpond as mp

LONG = "SELECT " + ", ".join(f"sum(i + {n}) AS total_{n}" for n in range(20)) + " FROM range(100) AS t(i)"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    def dawdle():
        time.sleep(0.3)

    def slow(table):
        dawdle()
        return table

    folder = tmp_path_factory.mktemp("queries")
    with mp.Session(memory_limit="512MiB") as session, session.performance_report(folder / "report.html"):
        for number in range(30):
            session.sql(f"{LONG} WHERE i > {1000 + number}").take_all()
        session.range(10).map_batches(slow).filter("range > 2").count()
        time.sleep(1)
        with pytest.raises(mp.QueryError):
            session.sql("SELECT if(i = 5, 'x', '1')::INT FROM range(9) AS t(i)").take_all()
        tasks = session.stats()["tasks"]
    return folder / "report.html", tasks


@pytest.fixture(params=[1280, 390])
def page(request, browser, report):
    with opened(browser, report[0], viewport={"width": request.param, "height": 800}) as shown:
        yield shown


def tab_to(page, selector):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
            return
    raise AssertionError(f"the keyboard does not reach {selector}")


def test_one_of_thirty_alike_is_found_and_marked_in_every_view(page):
    rows = page.locator("#query-list label")
    expect(rows).to_have_count(32)
    assert [re.search(r"i > (\d+)", text)[1] for text in rows.all_inner_texts()[2:]] == [
        str(1029 - number) for number in range(30)
    ]
    expect(rows.last).to_contain_text(re.compile(r"finding_queries.py:\d+.*\d:\d\d:\d\d.*\d m?sdone\d+(\.\d)? MiB$"))
    tab_to(page, "#search")
    page.keyboard.type("where 1003")
    expect(rows).to_have_count(1)
    assert [pixels(page, chart, "1f62c4") for chart in ("#task-chart", "#memory-chart")] == [0, 0]
    tab_to(page, "[name=query]")
    page.keyboard.press("Space")
    expect(page.locator("#query-note")).to_contain_text("Query 4 is marked")
    assert all(pixels(page, chart, "1f62c4") for chart in ("#task-chart", "#memory-chart"))
    expect(page.locator("#progress summary")).to_have_text([re.compile("^Query 4: ")])
    expect(page.locator("#graphs .query > code")).to_have_text([re.compile("^Query 4: ")])
    expect(page.locator("#flames")).to_contain_text("No Python function")
    tab_to(page, "#task-chart")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#task-details")).to_contain_text(re.compile("of stage 4Query4: SELECT.*done.*Peak memory"))


def test_a_frame_is_named_by_its_calls_and_its_sample_is_a_part_of_it(page):
    tab_to(page, "[name=query]")
    page.keyboard.press("ArrowDown")
    chosen = page.locator("#query-list label:has(:checked)")
    expect(chosen).to_contain_text("31: range(10).map_batches(slow).filter('range > 2').count() finding_queries.py:")
    expect(page.locator("tr.stage")).to_contain_text(["Sampling", "Python (slow)"])
    tab_to(page, ".flame .flame .flame > button")
    expect(page.locator("#tooltip")).to_contain_text("By itself")
    page.keyboard.press("Enter")
    expect(page.locator(".flame button").first).to_contain_text("dawdle")
    expect(page.locator(".flame button").first).to_be_focused()


def test_a_failure_heads_the_page(page, report):
    alert = page.get_by_role("alert")
    expect(alert).to_contain_text(re.compile(r"Query 32 failed in task \d+ of stage \d+: Conversion Error.*SELECT if"))
    expect(alert).to_be_in_viewport()
    expect(page.locator("#summary")).to_contain_text(f"Tasks{report[1]}Unfinished attempts1")
    tab_to(page, ".failure a")
    page.keyboard.press("Enter")
    expect(page.locator(".finding.chosen")).to_be_in_viewport()


def test_everything_fits_the_width(page):
    width = page.viewport_size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("header").bounding_box()["height"] < 80
    for chart in ("#task-chart", "#memory-chart"):
        assert page.locator(f"{chart} .u-over").bounding_box()["width"] > 0.75 * width
    for cell in page.locator("tr.stage").first.locator("td").all():
        box = cell.bounding_box()
        assert box["x"] + box["width"] <= width
    tab_to(page, "[href='#progress']")
    page.keyboard.press("Enter")
    header, heading = (page.locator(each).bounding_box() for each in ("header", "#progress h2"))
    assert heading["y"] >= max(0, header["y"] + header["height"])


def test_memory_is_drawn_as_it_was_held(page):
    expect(page.locator("#memory-legend")).to_contain_text(re.compile(r"Aggregate, up to \d\d"))
    idle = page.evaluate(
        "levels.filter((level, at) => levels[at + 1]?.time - level.time > 0.5 && !level.byOperator.size)"
    )
    assert idle and all(level["peak"] == level["used"] for level in idle)
    assert page.evaluate("memoryChart.plot.series.at(-1).paths === paths")


def test_the_theme_outlasts_a_reload(page):
    tab_to(page, "#theme")
    page.keyboard.press("Enter")
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
