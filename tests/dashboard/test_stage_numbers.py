"""A stage has one small number wherever it is shown."""

import json
import logging
import os
import re
import sys
from pathlib import Path

from commands import millpond
from millpond.api.observing.progress import Progress
from millpond.cluster.ray.numbering import shifted
from millpond.cluster.ray.protocol import STRIDE
from millpond.cluster.stage_numbers import StageNumbers
from millpond.engine.execution.statistics import Statistics
from millpond.events import MemorySampled, Stage, StageUpdated, TaskEnded, TaskStarted
from millpond.scheduler.messages import Submit, TaskRequest, WorkerJoined
from millpond.scheduler.state import Scheduler
from millpond.tasks import Measurements

GROUPS = "SELECT i % 7 AS k, median(i) FROM range(50000) AS t(i) GROUP BY k"


def reported(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', Path(path).read_text())[1])["stages"]


def test_the_log_statistics_and_dashboard_agree_over_several_queries(new_session, caplog):
    session = new_session(partitions=3)
    with caplog.at_level(logging.INFO, "millpond"), session.performance_report("report.html"):
        for text in (GROUPS, "SELECT 42", GROUPS):
            session.sql(text).take_all()
    stages, shown = session.stats()["stages"], reported("report.html")
    numbers = [stage["id"] for stage in stages]
    assert numbers == list(range(1, len(stages) + 1)) and len(stages) > 3
    logged = {int(n): label for n, label in re.findall(r"stage (\d+) .* s \| (.*)", caplog.text)}
    assert logged == {stage["id"]: stage["label"] for stage in stages}
    assert [(s["id"], s["rows"]) for s in shown] == [(s["id"], s["rows"]) for s in stages]
    assert shown[-1]["inputs"] == [numbers[-2]]
    assert {task["stage"] for task in session.get_task_stream()} == set(numbers)


def test_the_command_line_gives_the_same_numbers():
    run = millpond("explain", GROUPS, "--analyze", "--partitions", "3", "--stats", "s.json", "--report", "r.html")
    printed = [int(number) for number in re.findall(r"(?m)^Stage (\d+):", run.out)]
    saved = json.loads(Path("s.json").read_text())["stages"]
    assert printed == [stage["id"] for stage in saved] == [stage["id"] for stage in reported("r.html")] == [1, 2]
    assert "from stage 1\n" in run.out


def test_each_client_of_a_cluster_counts_from_one_and_a_retry_names_the_shown_number():
    scheduler = Scheduler(disk_budget=0)
    scheduler.handle(WorkerJoined(1, 8, 1000), 0)
    for base in (STRIDE, 2 * STRIDE):
        numbers, seen = StageNumbers(), []
        for number, (stage, retry_of) in enumerate([(30, None), (23, 30), (30, None), (37, 35)], 40):
            task = TaskRequest(number, 5, Stage(stage, "", 2, 0, retry_of=retry_of), b"", 1, 0, {}, client=base)
            seen += [
                shifted(each, -base) for each in scheduler.handle(shifted(Submit(numbers.applied_to(task)), base), 0)
            ]
        stages = [each.stage for each in seen if isinstance(each, StageUpdated)]
        assert [(stage.id, stage.retry_of) for stage in stages] == [(1, None), (2, 1), (3, None)]
        assert [each.stage for each in seen if isinstance(each, TaskStarted)] == [1, 2, 1, 3]


def test_stages_that_run_side_by_side_share_the_terminals_line(capfd, monkeypatch):
    monkeypatch.setattr(os, "get_terminal_size", lambda _: os.terminal_size((200, 24)))
    progress = Progress(Statistics(), 1 << 30, draws=True)

    def line_after(*events, now=9):
        for event in (*events, MemorySampled.gone(now, 1)):
            progress.observe(event)
        sys.stderr.flush()
        return capfd.readouterr().err

    def ended(stage, task):
        return TaskEnded(20 / 3, stage, task, 1, 1, None, "", 0, 0, Measurements())

    stages = [StageUpdated(0, Stage(n, f"Scan {n}", pieces, 0), 7, ()) for n, pieces in ((1, 1), (2, 3))]
    line = line_after(*stages, TaskStarted(0, 2, 10, 1, 1), ended(2, 10), TaskStarted(1, 1, 11, 1, 1))
    assert line.startswith("\r[#####.......] 45%, 11 s left | stages 1,2 1/4 |") and "| Scan 1, Scan 2" in line
    assert line_after(ended(1, 11), TaskStarted(1, 2, 12, 1, 1)).startswith(
        "\r[#####.......] 45%, 11 s left | stage 2 1/3 |"
    )
    assert line_after(now=30).startswith("\rtime left unknown | stage 2 1/3 |")
