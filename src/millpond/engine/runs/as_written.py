"""Kernel first: a query that fits runs as the user wrote it, in one task, and costs what DuckDB costs."""

import re
from dataclasses import replace

from millpond.engine.binding.analysis import Analysis
from millpond.engine.execution.tasks import error_for
from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.stages.descriptions import describe_stage
from millpond.engine.stages.pieces import PieceTasks, sized
from millpond.events import FITS, Stage
from millpond.plan.duck.dialect import RECURSING
from millpond.plan.duck.joins import meets_semi_join_bug
from millpond.plan.narrow_types import pays_to_narrow
from millpond.plan.operators import Opaque, Scan
from millpond.plan.recursion import Recursion
from millpond.plan.shortcuts.rules import has_shortcut
from millpond.plan.split.bands import is_wide
from millpond.plan.split.goal import Goal
from millpond.plan.split.run_first import has_large_recursion
from millpond.plan.split.scans import is_unreadable
from millpond.plan.stages.cutting import is_long_scan
from millpond.plan.stages.writing import Sink, Write
from millpond.tasks import Cause, Failure, Result
from millpond.waiting import result_of


def runs_as_written(inspector: SnapshotInspector, analysis: Analysis, sink: Sink, goal: Goal, streams: bool) -> bool:
    op = analysis.plan.op
    # Only a plan says all that a task depends on.
    if inspector.engine.durability.is_reproducible and not analysis.is_text:
        return False
    scans = [scan for scan in op.walk() if isinstance(scan, Scan)]
    if any(scan.source.needs_rendering(list(scan.fields.values())) or is_unreadable(scan, goal) for scan in scans):
        return False
    if not analysis.is_text and any(is_wide(each, goal) for each in (op, *scans)):
        return False
    if any(map(meets_semi_join_bug, op.walk())) or inspector.snapshot.calls_python(op):
        return False
    if sink.arrange(analysis.plan) is not op:
        return False
    is_best = analysis.is_text or (
        goal.is_met_by(op) and not (has_shortcut(op, goal) or has_large_recursion(op, goal) or pays_to_narrow(op))
    )
    return is_best and not (streams and is_long_scan(op, goal))


def run_as_written(tasks: PieceTasks, analysis: Analysis, sink: Sink, goal: Goal) -> Result | Failure:
    """A failure is returned only for lack of memory."""
    op, execution = analysis.plan.op, tasks.execution
    if failure := tasks.recalled(op, goal):
        return failure
    may_recurse = any(isinstance(below, Recursion | Opaque) for below in op.walk())
    job = replace(analysis.job, stamps=analysis.stamps, tuning=RECURSING if may_recurse else analysis.job.tuning)
    job = sink.deliver(sized(job, op, goal), op, goal)
    stage = Stage(execution.runtime.new_id(), "", 1, 0, (), FITS, sink.label)
    outcome = result_of(execution.submit(job, describe_stage(stage, tasks.planner, Write(op, sink), goal))[1])
    if isinstance(outcome, Failure) and outcome.cause is not Cause.MEMORY:
        above = job.sql.partition(analysis.job.sql)[0].count("\n")  # the sink's lines, which the user did not write
        message = re.sub(r"(?m)^LINE (\d+):", lambda line: f"LINE {int(line[1]) - above}:", outcome.message)
        raise error_for(replace(outcome, message=message), execution.runtime.config)
    return outcome
