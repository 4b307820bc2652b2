"""The page in real Chromium: live, and saved with no network."""

import re
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from browser import opened, pixels
from histories import Invented, long_history
from playwright.sync_api import expect

import millpond as mp
from millpond.dashboard.report import Report
from millpond.sizes import MiB
from millpond.tasks import Cause, Profile

TAG = "</script><img src=x onerror=alert(1)><!--"
FILE = "<img src=x onerror=alert(2)>.parquet"


@dataclass
class Job:
    session: mp.Session
    link: str
    report: Path


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """It persists too much, spills, leaks, is skewed, runs unsplit and fails."""
    folder, kept = tmp_path_factory.mktemp("job"), []

    def dawdle():
        time.sleep(0.3)

    def hoard(table):
        kept.append(b"x" * 12 * MiB)
        dawdle()
        return {"rows": [table.num_rows]}

    with mp.Session(memory_limit="320MiB", scratch=folder / "scratch") as session:
        link, wide = session.dashboard_link, "SELECT i, repeat(md5(i::VARCHAR), 32) AS s FROM range({}) AS t(i)"
        with session.performance_report(folder / "report.html"):
            persisted = session.sql(wide.format(120_000)).persist()
            assert persisted.count() == 120_000
            session.sql(f"{wide.format(260_000)} ORDER BY random()").write_parquet(folder / FILE)
            session.sql("FROM range(400)").map_batches(hoard, batch_size=100, schema={"rows": "BIGINT"}).take_all()
            keyed = session.sql("SELECT if(i % 10 = 0, i, 0) AS k, s FROM t WHERE i < 20000", t=persisted)
            keyed.repartition(4, hash_by="k").partial_sql("SELECT max(s) FROM {0}").take_all()
            session.sql("SELECT finalize(count(i) EXPORT_STATE) FROM range(9) AS t(i)").take_all()
            session.sql(f"SELECT i AS \"{TAG}\" FROM '{folder / FILE}' WHERE i < 5").take_all()
            with pytest.raises(mp.QueryError):
                session.sql(f"SELECT error('{TAG}' || i) FROM range(1) AS t(i)").take_all()
        yield Job(session, link, folder / "report.html")


@pytest.fixture(params=["link", "report"])
def page(request, browser, job):
    with opened(browser, getattr(job, request.param)) as shown:
        yield shown


def point_at(page, task):
    """Move the mouse over the middle of the task that a JavaScript condition picks."""
    page.locator("#task-chart").scroll_into_view_if_needed()
    x, y = page.evaluate(f"""() => {{
        const task = model.attempts.find((task) => {task}), plot = taskChart.plot;
        const box = plot.over.getBoundingClientRect(), lane = lanes.findIndex((lane) => lane.tasks.includes(task));
        return [box.left + plot.valToPos((task.start + task.stop) / 2, "x"), box.top + box.height * (lane + 0.6) / lanes.length];
    }}""")
    page.mouse.move(x, y)
    return page.locator("#tooltip")


def test_the_six_views_show_the_job(page, job):
    tasks = job.session.get_task_stream()
    spills = sum(task["spilled_bytes"] > 0 for task in tasks)
    assert spills
    expect(page.locator("#task-chart")).to_have_attribute("aria-label", re.compile(f"^{len(tasks)} attempts"))
    expect(page.locator("#task-legend")).to_contain_text(
        re.compile(rf"Sort: \d.*Python \(hoard\): \d.*spilled: {spills}.*failed: 1")
    )
    assert pixels(page, "#task-chart", "74aef2") > 100
    expect(point_at(page, "task.spilled_bytes")).to_contain_text(
        re.compile(r"Sort.*Peak memory\d+ MiB.*Spilled[\d.]+ MiB")
    )

    expect(page.locator("#memory-legend")).to_contain_text(
        re.compile(r"managed: stored data, up to [\d.]+ MiB.*Sort, up to \d+ MiB")
    )
    expect(page.locator("#worker-bars")).to_contain_text(
        re.compile(r"worker-1.* of 320 MiB.*managed .* unmanaged .*spilled \d+ MiB")
    )
    expect(page.locator("#worker-bars .rung")).to_have_count(5)
    assert pixels(page, "#memory-chart", "808791") > 100 and pixels(page, "#disk-chart", "f28e1c") > 100

    expect(page.locator("tr.stage")).to_have_count(len(job.session.stats()["stages"]))
    expect(page.locator("tr.stage", has_text="120,000").last).to_contain_text(
        re.compile(r"done\d+ of \d+120,000.1\d\d MiB")
    )

    sort = page.locator(".node", has_text="Spilled").first
    expect(sort).to_contain_text(re.compile(r"Sort.*Predicted[\d.]+ [MG]iBActual\d+ MiB"))
    expect(page.locator(".node", has_text="4 pieces: the frame has 4 partitions")).to_have_count(1)
    assert page.locator(".edge").count() >= 2

    expect(page.locator("#operators tr", has_text="ORDER_BY")).to_contain_text("260,000")
    expect(page.locator(".flame .flame .flame > button")).to_contain_text(["dawdle (in_chromium.py:"])

    kinds = page.locator(".finding").evaluate_all("cards => cards.map((card) => card.dataset.kind)")
    assert {"leak", "persisted", "skew", "unsplit"} <= set(kinds)
    expect(page.locator("[data-kind=leak]")).to_contain_text(re.compile(r"hoard leaks.*\d MiB.*Remedy"))


def test_names_paths_and_errors_stay_text(page):
    expect(page.locator("#progress summary", has_text=f'SELECT i AS "{TAG}"')).to_have_count(1)
    expect(page.locator("td.error")).to_contain_text(TAG)
    expect(page.locator(".node h3", has_text=FILE)).to_have_count(1)
    page.evaluate("timeline.choose([model.attempts.at(-2).start, model.attempts.at(-1).stop])")
    expect(point_at(page, "task.outcome == 'failed'")).to_contain_text(TAG)
    expect(point_at(page, "task == model.attempts.at(-2)")).to_contain_text(FILE)
    assert page.locator("img").count() == 0


def test_zooming_choosing_and_themes(browser, job):
    with opened(browser, job.report, color_scheme="dark", viewport={"width": 900, "height": 700}) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= 900
        assert pixels(page, "#memory-chart", "9299a3") > 100
        page.get_by_role("button", name="Light theme").click()
        assert pixels(page, "#memory-chart", "9299a3") < 10

        chart, box = page.locator("#task-chart"), page.locator("#task-chart .u-over").bounding_box()
        everything = chart.get_attribute("aria-label")
        page.mouse.move(box["x"] + 2, box["y"] + 20)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] / 4, box["y"] + 20, steps=4)
        page.mouse.up()
        expect(chart).not_to_have_attribute("aria-label", everything)
        expect(page.locator("#memory-legend")).not_to_contain_text("hoard")
        page.get_by_role("button", name="All", exact=True).click()
        expect(chart).to_have_attribute("aria-label", everything)

        page.locator(".flame button", has_text="dawdle").click()
        expect(page.locator(".flame button").first).to_contain_text("dawdle")
        page.locator("[data-kind=unsplit] a").click()
        expect(page.locator(".node")).to_have_count(1)
        expect(page.locator("#operators")).not_to_contain_text("ORDER_BY")


def test_the_live_page_follows_a_job_and_outlasts_its_session(browser, new_session, tmp_path):
    def wait_for_gate(table):
        while table["range"][0].as_py() and not (tmp_path / "gate").exists():
            time.sleep(0.02)
        return table

    session = new_session(threads_per_worker=1)
    with opened(browser, session.dashboard_link, viewport={"width": 1280, "height": 1400}) as page:
        expect(page.locator("#task-note")).to_have_text("No task has run yet.")
        frame = session.from_items([{"range": n} for n in range(3)], partitions=3)
        persisted = frame.map_batches(wait_for_gate, schema={"range": "BIGINT"}).persist()
        row = page.locator("tr.stage", has_text="wait_for_gate")
        expect(row).to_contain_text(re.compile(r"running1 of 3.*(longer than expected|about \d+ s)$"))
        expect(page.locator(".node.running")).to_have_count(1)
        expect(page.locator("#worker-bars")).to_contain_text("Python (wait_for_gate)")
        (tmp_path / "gate").touch()
        assert persisted.count() == 3
        expect(row).to_contain_text("done3 of 3")
        expect(page.locator("#task-chart")).to_have_attribute(
            "aria-label", re.compile(f"^{len(session.get_task_stream())} attempts")
        )
    with browser.new_page() as page:  # it may find the port closed, which its console says
        page.goto(session.dashboard_link)
        expect(page.locator("#status")).to_contain_text("Live")
        session.close()
        expect(page.locator("#status")).to_contain_text(re.compile("has ended|last known state"))
        expect(page.locator("#progress")).to_contain_text("done3 of 3")


def test_the_page_is_refused_without_its_token(browser, job):
    with browser.new_page() as page:
        assert page.goto(job.link.partition("?")[0]).status == 403
        expect(page.locator("body")).to_have_text("The dashboard needs the token in its link.")


def test_killed_and_split_tasks_are_marked(browser):
    invented = Invented()
    first = invented.stage(f"Python ({TAG})", 1)
    profile = Profile(((TAG, 1, 1),), (((TAG,), 1),))
    invented.sample(900 * MiB, by_stage=((first, 800 * MiB),))
    invented.task(first, cause=Cause.MEMORY, message=TAG, was_killed=True, transfer_seconds=0.2, profile=profile)
    invented.task(invented.stage("Sort", 1, retry_of=first))
    Report("report.html").write(invented.history)
    with opened(browser, Path("report.html")) as page:
        expect(page.locator("#task-legend")).to_contain_text("out of memory, then split: 1killed: 1failed: 0")
        expect(point_at(page, "task.was_killed")).to_contain_text("out of memory, killed, then split")
        assert pixels(page, "#task-chart", "dc2f2f") > 100
        expect(page.locator(".edge.retry").first).to_be_attached()
        for view in ("task-legend", "memory-legend", "worker-bars", "operators", "flames", "finding-list"):
            expect(page.locator(f"#{view}")).to_contain_text(TAG)
        assert page.locator("img").count() == 0


@pytest.mark.parametrize("tasks", [0, 4500])
def test_empty_and_long_reports_open(browser, tasks):
    Report("report.html").write(long_history(tasks))
    with opened(browser, Path("report.html")) as page:
        expect(page.locator("#task-chart")).to_have_attribute(
            "aria-label", f"{tasks:,} attempts in {8 * bool(tasks)} lanes"
        )
