"""Choosing between DuckDB's spilling and a split, and giving up a choice that loses."""

import re
from unittest import mock

import pytest

import millpond as mp
from commands import make
from millpond.engine.stages import pieces
from millpond.plan import cost
from millpond.plan.memory import plan_need
from millpond.plan.operators import Join, JoinKey, Scan
from millpond.plan.sources.ranges import Range
from millpond.plan.split import retry
from millpond.plan.split.goal import Goal
from millpond.plan.split.lanes import placed
from millpond.sizes import MiB
from oracle import assert_same

GROUPED = "SELECT k, sum(i) AS total FROM 't.parquet' GROUP BY k"


@pytest.fixture(autouse=True)
def table():
    make("COPY (SELECT hash(i) AS k, i FROM range(4_000_000) r(i)) TO 't.parquet'")


def weighed(session, query):
    """Whether it runs as one piece, and whether spilling is said to be cheaper."""
    text = session.sql(query).explain()
    ways = re.search(r"Weighed: (spilling|a split) ~[\d.]+ s; (spilling|a split) ~[\d.]+ s", text)
    return "Stage 1: 1 piece," in text and "Stage 2" not in text, ways[1] == "spilling"


def test_the_cheaper_of_spilling_and_a_shuffle_is_taken(new_session):
    session = new_session(memory_limit="256MiB")
    assert weighed(session, GROUPED) == (True, True)
    assert weighed(session, "FROM 't.parquet' a JOIN 't.parquet' b ON a.k = b.k + 1") == (False, False)
    sums = ", ".join(f"sum(i * {n})" for n in range(40))
    assert weighed(session, f"SELECT i % 200_000, {sums} FROM 't.parquet' GROUP BY 1") == (False, False)
    assert (
        "spilling would not suffice" in session.sql("SELECT i % 1000, median(k) FROM 't.parquet' GROUP BY 1").explain()
    )
    assert "Weighed" not in session.sql("SELECT sum(i) FROM 't.parquet'").explain()


def test_an_attempt_that_spills_past_its_allowance_is_split(new_session, monkeypatch):
    monkeypatch.setattr(retry, "_SPILL_MARGIN", 0.01)
    session = new_session(memory_limit="256MiB")
    with mock.patch.object(pieces, "escalate", wraps=pieces.escalate) as escalate:
        assert session.sql(f"SELECT count(*) AS n FROM ({GROUPED}) WHERE total % 2 = 0").take_all() == [
            {"n": 2_000_000}
        ]
    assert "given up after spilling" in escalate.call_args_list[0].args[2].message


def test_the_disk_budget_comes_before_that_allowance(new_session):
    with pytest.raises(mp.DiskBudgetError):
        new_session(memory_limit="256MiB", disk_budget="8MiB").sql(GROUPED).to_arrow()


def test_an_attempt_that_is_on_course_to_spill_too_much_is_given_up_early(new_session, monkeypatch):
    make("COPY (SELECT hash(i) AS k, i FROM range(30_000_000) r(i)) TO 'long.parquet'")
    monkeypatch.setattr(pieces, "spill_allowance", lambda _piece, goal: None if goal.failures else 500 * MiB)
    monkeypatch.setattr(Goal, "fits", lambda goal, op, fits=Goal.fits: not goal.failures or fits(goal, op))
    session = new_session(memory_limit="256MiB")
    with mock.patch.object(pieces, "escalate", side_effect=GivenUp) as escalate, pytest.raises(GivenUp):
        session.sql(
            "SELECT count(*) FROM (SELECT k, max(i) AS m FROM 'long.parquet' GROUP BY k) WHERE m > 5"
        ).take_all()
    spilled = re.search(r"given up after spilling ([\d.]+) MiB in \d+% of it", escalate.call_args.args[2].message)
    assert float(spilled[1]) < 400


class GivenUp(Exception):
    pass


def test_explain_lists_the_shortcuts_that_were_weighed_quickest_first(new_session):
    query = "SELECT i % 1000, k FROM 't.parquet' QUALIFY rank() OVER (PARTITION BY i % 1000 ORDER BY k) <= {}"
    session = new_session(memory_limit="256MiB")
    few, most = (session.sql(query.format(places)).explain() for places in (2, 4000))
    assert re.search(
        r"Weighed for Window \(rank\): rows behind the last place dropped first ~[\d.]+ s; .*as written", few
    )
    assert "Weighed for Window (rank): as written" in most and "shortcut: " not in most


def test_each_stage_has_its_predicted_and_its_real_seconds(whole):
    whole.sql("SELECT i % 10, sum(k) FROM 't.parquet' GROUP BY 1").to_arrow()
    stage = whole.stats()["stages"][-1]
    assert stage["predicted_seconds"] > cost.TASK_SECONDS and stage["task_seconds"] > 0


@pytest.mark.parametrize(("memory", "bits"), [("1GiB", 18), ("200MiB", 12)])
def test_groups_in_a_known_range_get_an_array_if_it_fits(new_session, memory, bits):
    make("COPY (SELECT (hash(i) % 200_000)::INTEGER AS k, i FROM range(3_000_000) r(i)) TO 'ranged.parquet'")
    groups = "SELECT k, sum(i) AS total, avg(i) AS mean, stddev(i) AS spread FROM 'ranged.parquet' GROUP BY k"
    with mock.patch.object(pieces, "tuning", wraps=pieces.tuning) as tuning:
        assert_same(new_session(memory_limit=memory), groups)
    assert max(int(pieces.tuning(*call.args).get("perfect_ht_threshold", 12)) for call in tuning.call_args_list) == bits


@pytest.mark.parametrize("operator", ["EXCEPT", "INTERSECT"])
def test_a_set_operation_on_rows_that_seldom_repeat_is_a_join(new_session, operator):
    rows = "SELECT nullif(k % {}, 7) AS a, nullif(i % 2, 1) AS b FROM 't.parquet'"
    query = f"SELECT count(*), sum(hash(a, b)) FROM (({rows.format(2_999_999)}) {operator} ({rows.format(2_000_000)}))"
    session = new_session(memory_limit="200MiB")
    with mock.patch.object(Goal, "may_spill", return_value=False):
        assert re.search(r"Join \((right )?(anti|semi)\)", session.sql(query).explain())
        assert_same(session, query)


@pytest.mark.parametrize(
    ("query", "sorts"),
    [
        ("SELECT DISTINCT ON (k % 999) k, i FROM (FROM 't.parquet' WHERE i < 9999) ORDER BY k % 999, i DESC", 1),
        ("SELECT i FROM (FROM 't.parquet' WHERE i < 9999 ORDER BY k DESC, i) ORDER BY k DESC", 1),
        ("SELECT i FROM (FROM 't.parquet' WHERE i < 9999 ORDER BY k DESC, i) ORDER BY k", 2),
        ("SELECT i FROM (FROM 't.parquet' WHERE i < 9999 ORDER BY i % 2) ORDER BY i % 2, k", 2),
    ],
)
def test_rows_that_are_in_order_are_not_sorted_again(new_session, query, sorts):
    assert new_session().sql(query).explain().count(" Sort ") == sorts
    assert_same(new_session(partitions=3), query, ordered=True)


def test_a_join_that_would_nearly_fill_a_lane_gets_a_whole_worker():
    goal = Goal(330 * MiB, 2)
    lane = goal.for_sql_lane()

    def join(rows):
        left, right = (Scan(Range(range(n), range(n)), {name: "column0"}) for name, n in (("a", 10**8), ("b", rows)))
        return Join(left, right, "full", (JoinKey("a", "b"),))

    each = plan_need(join(10**6)).state / 10**6
    for share, lanes in ((0.7, 2), (0.95, 1)):
        pieces = [join(int(lane.capacity * share / each)) for _ in range(4)]
        assert {its.lanes for _, its in placed(pieces, goal)} == {lanes}
