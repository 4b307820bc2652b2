"""The history's bounds and the findings' rules, on invented events."""

import json

import pytest
from histories import Invented
from prometheus_client.parser import text_string_to_metric_families

from millpond.dashboard import attempts, history, memory
from millpond.dashboard.analysis import analysis
from millpond.dashboard.findings import findings
from millpond.dashboard.metrics import metrics
from millpond.dashboard.snapshot import snapshot
from millpond.dashboard.stream import task_stream
from millpond.events import FITS, Reads
from millpond.sizes import MiB
from millpond.tasks import Cause, Profile


def found(invented):
    return {finding.kind: f"{finding.headline}. {finding.text}" for finding in findings(invented.history)}


def test_history_is_bounded_and_totals_are_not(monkeypatch):
    monkeypatch.setattr(attempts, "MOST_ATTEMPTS", 2000)
    invented = Invented()
    for number in range(4500):
        stage = invented.stage(f"Python (f{number})", 1, query=number)
        invented.sample((900 if number == 7 else 100) * MiB)
        profile = Profile((("FILTER", 1, 1),), (((f"f{number}",), 1),))
        invented.task(stage, cause=Cause.MEMORY, message="x" * 9000, rows=number, profile=profile)
        invented.finish(number)
    kept = invented.history
    assert [task["rows"] for task in task_stream(kept)] == list(range(2000, 4500))
    assert (len(kept.stages), len(kept.mishaps)) == (history.MOST_STAGES, history.MOST_MISHAPS)
    assert len(kept.labels) <= 2 * history.MOST_LABELS and len(kept.stacks.seconds) <= history.MOST_STACKS + 1
    assert len(kept.memory.samples) <= memory.MOST_SAMPLES
    assert not (kept.running or kept._exhausted or kept._arrived)
    assert max(sample.event.used for sample in kept.memory.samples) == 900 * MiB
    assert kept.attempts.count == sum(kept.stacks.seconds.values()) == kept.operators["FILTER"][0] == 4500


def test_a_snapshot_holds_only_what_is_new():
    invented = Invented()
    old, new = invented.stage("Sort", 1), invented.stage("Join (inner)", 4)
    invented.sample(MiB)
    invented.task(old)
    first = json.loads(snapshot(invented.history))
    assert "stages" not in json.loads(snapshot(invented.history, first["revision"], 1))
    invented.task(new, seconds=2)
    second = json.loads(snapshot(invented.history, first["revision"], 1))
    assert [block[0] for block in second["blocks"]] == [1] and not second["samples"]
    assert [(stage["id"], stage["state"], stage["expectedEnd"]) for stage in second["stages"]] == [
        (new, "waiting", pytest.approx(12))
    ]


def test_a_branch_goes_on_with_unfinished_work():
    invented = Invented()
    invented.task(invented.stage("Sort", 1), seconds=0)
    stage = invented.stage("Scan", 2, query=2)
    invented.task(stage, seconds=0)
    invented.sample(MiB, on_disk=50 * MiB)
    with invented.history.branch() as branch:
        invented.task(stage)
        invented.sample(MiB, on_disk=60 * MiB)
    invented.task(invented.stage("Window", 1))
    assert [(record.stage.id, record.state) for record in branch.stages.values()] == [(stage, "done")]
    assert (branch.attempts.count, branch.memory.spilled_bytes) == (1, 10 * MiB)


def test_a_task_is_split_only_if_its_query_goes_on():
    invented = Invented()
    first = invented.stage("Aggregate (list)", 1)
    invented.task(first, cause=Cause.MEMORY, was_killed=True)
    second = invented.stage("Aggregate (list)", 2)
    assert (
        "1 of them killed" in found(invented)["out_of_memory"] and "smaller parts" in found(invented)["out_of_memory"]
    )
    invented.task(second, cause=Cause.MEMORY)
    invented.finish()
    assert [(t["outcome"], t["killed"]) for t in task_stream(invented.history)] == [
        ("split", True),
        ("out of memory", False),
    ]
    assert [(r.state, r.retry_of) for r in invented.history.stages.values()] == [("split", None), ("failed", first)]
    assert "could not be split" in found(invented)["out_of_memory"]


def test_a_stage_that_runs_beside_a_failed_one_is_not_taken_for_its_retry():
    invented = Invented()
    left, right = invented.stage("Scan a", 1), invented.stage("Scan b", 1)
    invented.task(left, cause=Cause.MEMORY)
    invented.task(right)
    after_right, retry = invented.stage("Sort", 1), invented.stage("Scan a", 2, retry_of=left)
    stages = invented.history.stages
    assert (stages[left].state, stages[after_right].retry_of, stages[retry].retry_of) == ("split", None, left)


def test_a_piece_that_is_computed_again_counts_once():
    invented = Invented()
    stage = invented.stage("Scan", 2, persists=True)
    invented.task(stage, rows=7, stored=MiB)
    invented.task(stage, rows=7, stored=MiB, again=True)
    record = invented.history.stages[stage]
    assert (record.state, record.done, record.total.rows, record.stored_bytes) == ("waiting", 1, 7, MiB)
    assert (invented.history.persisted, invented.history.attempts.count) == ({1: MiB}, 2)


def test_an_ordinary_job_has_no_findings():
    invented = Invented()
    stage = invented.stage("Python (f)", 4, persists=True)
    for seconds, rows, read in ((3, 10**6, 40), (0.5, 10**6, 50), (0.5, 2 * 10**6, 60), (0.1, 10, 1)):
        invented.task(
            stage, seconds=seconds, rows=rows, transfer_bytes=read * MiB, stored=20 * MiB, leaked_bytes=9 * MiB
        )
    invented.task(invented.stage("Sort", 1), spilled_bytes=100 * MiB)
    invented.sample(500 * MiB, on_disk=80 * MiB)
    assert not found(invented)


@pytest.mark.parametrize(
    ("odd", "said"),
    [
        ({"transfer_bytes": 80 * MiB}, "read 80 MiB and took 1.00 s, where the others read 0 B"),
        ({"rows": 10**6, "seconds": 3}, "gave 1,000,000 rows and took 3.00 s, where the others gave 1,000 rows"),
        ({"seconds": 30}, "took 30.00 s, where the others gave 1,000 rows and took 1.00 s"),
    ],
)
def test_skew(odd, said):
    invented = Invented()
    stage = invented.stage("Join (inner)", 4)
    for figures in ({}, odd, {}, {}):
        invented.task(stage, **figures)
    assert said in found(invented)["skew"]


def test_repeated_spilling_is_put_down_to_the_operator_that_holds_the_state():
    invented = Invented()
    for query in range(3):
        invented.task(invented.stage("Limit", 1, query, holder="Join (left)"), spilled_bytes=100 * MiB)
    assert "Join (left) → Limit spills repeatedly. 3 tasks wrote 300 MiB" in found(invented)["spilling"]
    assert {task["operator"] for task in task_stream(invented.history)} == {"Join"}


def test_only_frames_that_are_persisted_together_are_too_much():
    invented = Invented()
    for query in (1, 2, 3):
        invented.task(invented.stage("Scan", 1, query, persists=True), stored=250 * MiB)
        invented.sample(300 * MiB, managed=100 * MiB, on_disk=(400 if query == 3 else 150) * MiB)
        assert ("persisted" in found(invented)) == (query == 3)
        invented.finish(1)
    assert "2 persisted frames held 500 MiB under a limit of 1 GiB, so at least 400 MiB" in found(invented)["persisted"]
    invented.finish(2)
    invented.finish(3)
    assert not found(invented)


def test_a_stage_that_ran_out_of_memory_no_longer_says_that_it_fits():
    invented = Invented()
    stage = invented.stage("Sort", 1, reason=FITS)
    assert FITS in snapshot(invented.history)
    invented.task(stage, cause=Cause.MEMORY)
    assert FITS not in snapshot(invented.history) + analysis(invented.history)


def test_time_left_covers_the_stages_that_are_still_to_come():
    def left():
        return json.loads(snapshot(invented.history))["queries"][0]["expectedEnd"] - invented.now + origin

    invented = Invented()
    origin, first = invented.now, invented.stage("Scan a", 2, reads=Reads(400, 100, 100))
    invented.task(first, seconds=2, stored=100)
    assert left() == pytest.approx(2 + 2 + 2)  # its own piece, the other table, and reading what it stores
    invented.task(first, seconds=2, stored=100)
    invented.task(second := invented.stage("Scan b", 1, reads=Reads(400, 200, 200)), seconds=2)
    invented.task(invented.stage("Join", 4, inputs=(first, second), reads=Reads(400, 0, 50)), seconds=5)
    assert left() == pytest.approx(15)


def test_a_functions_name_stays_one_label_in_the_metrics():
    invented, name = Invented(), 'Python (a"b\\c\n} 1)'
    invented.sample(300 * MiB, by_stage=((invented.stage(name, 1), 200 * MiB),))
    families = {family.name: family for family in text_string_to_metric_families(metrics(invented.history))}
    assert [(s.labels, s.value) for s in families["millpond_operator_bytes"].samples] == [
        ({"operator": name}, 200 * MiB)
    ]
