"""The rules as data: SQL and statistics in, stages out. No process is started, and no table has any rows.

A file in `snapshots/` has TOML, a line of dashes, and the stages that `explain` must then give. The TOML has `sql`;
perhaps a `goal` with fields of `Goal`; perhaps more `tables`, as in `tables.toml`; and perhaps a `setup` for DuckDB,
for a rule that needs a real file. `pytest tests/plan/test_rules.py --update-snapshots` writes the stages.
"""

import itertools
import re
import subprocess
import textwrap
import tomllib
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

import millpond as mp
from commands import make
from generator.in_process import in_process
from millpond.datatype import DataType
from millpond.engine.frames.relations import Step
from millpond.engine.frames.resolver import Rows, Table
from millpond.engine.query import Query
from millpond.plan.columns import of_type
from millpond.plan.expressions import fresh
from millpond.plan.operators import Limit, Scan
from millpond.plan.shortcuts.rules import RULES as SHORTCUTS
from millpond.plan.sources.base import Chunk, Source, even_ranges, sample_ranges
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import SplitRule
from millpond.plan.split.rules import RULES
from millpond.plan.stages.explain import Explainer
from millpond.records import dataclass
from millpond.sizes import MiB
from verifying import verified_rules

FOLDER = Path(__file__).with_name("snapshots")
SNAPSHOTS = sorted(FOLDER.glob("*.txt"))
TABLES = tomllib.loads((FOLDER / "tables.toml").read_text())
DASHES = "\n----\n"


@dataclass(frozen=True, eq=False)
class Described(Source):
    """A source that has statistics and nothing else."""

    name: str
    table: dict
    span: range

    label = property(lambda self: self.name)
    rows = property(lambda self: len(self.span))

    @property
    def schema(self):
        return {name: DataType.parse(facts["type"]) for name, facts in self.table["columns"].items()}

    def statistics(self, field):
        facts = {key: value for key, value in self.table["columns"][field].items() if key not in ("type", "sorted")}
        return replace(of_type(self.schema[field]), table_rows=self.table["rows"], **facts)

    def chunks(self, field):
        is_sorted = self.table["columns"][field].get("sorted")
        return [Chunk(run.start, run.stop - 1, len(run)) for run in even_ranges(self.span, 500)] if is_sorted else []

    def slices(self, count):
        return [replace(self, span=span) for span in even_ranges(self.span, count)]

    def sample(self, blocks, rows):
        return [replace(self, span=span) for span in sample_ranges(self.span, blocks, rows)]

    def select(self, fields, inputs):
        raise AssertionError("planning reads no rows")


@dataclass(frozen=True, eq=False, kw_only=True)
class DescribedTable(Table):
    table: dict

    def resolve(self, resolver):
        source = Described(self.name, self.table, range(self.table["rows"]))
        fields = {fresh(): name for name in source.schema}
        return Rows(tuple(source.schema), tuple(fields), tuple(source.schema.values()), (Scan(source, fields),))


def stages_of(case):
    asked, stage = itertools.count(), Explainer.stage

    def counted(*arguments):
        assert next(asked) < 300, "the rules ask for one stage after another"
        return stage(*arguments)

    if "setup" in case:
        make(case["setup"])
    tables = [DescribedTable(name=name, table=table) for name, table in (TABLES | case.get("tables", {})).items()]
    goal = Goal(**{"capacity": 768 * MiB, "threads": 2, **case.get("goal", {})})
    with (
        in_process(),
        mock.patch.object(subprocess, "Popen", side_effect=AssertionError("planning starts no process")),
        mock.patch("millpond.engine.runs.run.first_goal", return_value=goal),
        mock.patch.object(Explainer, "stage", counted),
        verified_rules(),
        mp.Session(memory_limit="1GiB", scratch="scratch") as session,
    ):
        read = tuple(table for table in tables if table.name in case["sql"])
        return Query(session._connection.engine, Step(sql=case["sql"], inputs=read)).explain() + "\n"


@pytest.mark.parametrize("path", SNAPSHOTS, ids=lambda path: path.stem)
def test_stages(path, request):
    head, _, expected = path.read_text().partition(DASHES)
    stages = stages_of(tomllib.loads(head))
    if request.config.getoption("update_snapshots"):
        path.write_text(head.rstrip() + DASHES + (expected := stages))
    assert stages == expected


def test_every_rule_has_a_snapshot():
    lines = [line for path in SNAPSHOTS for line in path.read_text().splitlines() if "Planned by: " in line]
    seen = {name for line in lines for name in line.partition("Planned by: ")[2].split("; ")}
    assert {rule.name for rule in RULES} | {f"shortcut: {rule.NAME}" for rule in SHORTCUTS} <= seen


@pytest.mark.parametrize("path", SNAPSHOTS, ids=lambda path: path.stem)
def test_a_forced_split_comes_to_an_end(path):
    case = tomllib.loads(path.read_text().partition(DASHES)[0])
    assert "Planned by: " in stages_of(case | {"goal": {"parts": 2, "forced": True}})


@pytest.mark.parametrize("goal", [{"parts": 4}, {"parts": 3, "forced": True}])
def test_the_rule_in_the_manual(goal):
    page, module = (Path(__file__).parents[2] / "docs/extending.md").read_text(), {}
    exec(textwrap.dedent(re.search(r"```py\n(.*?) *```", page, re.DOTALL)[1]), module)
    case = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]) | {"goal": goal}
    with mock.patch(
        "millpond.engine.stages.pieces.RULES", (SplitRule("first rows", Limit, module["split_first_rows"]), *RULES)
    ):
        assert "first rows" in stages_of(case)


@pytest.mark.parametrize("kind", ["INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"])
def test_a_join_with_no_key_ends_though_no_row_of_it_fits(kind):
    table = {"rows": 3, "columns": {"n": {"type": "BIGINT"}, "blob": {"type": "VARCHAR", "width": 900 * MiB}}}
    case = {"sql": f"FROM huge a {kind} JOIN huge b ON a.blob < b.blob", "tables": {"huge": table}}
    assert "Join" in stages_of(case)
