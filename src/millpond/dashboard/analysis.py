"""A history as text, for `millpond explain --analyze`."""

import textwrap
from collections.abc import Iterator

from millpond.dashboard.findings import count, findings
from millpond.dashboard.history import History
from millpond.dashboard.stages import StageHistory, title, unsplit
from millpond.sizes import format_size
from millpond.terminal import printable

_MOST_OPERATORS = 8


def analysis(history: History) -> str:
    with history.held():
        return "\n".join(map(printable, _lines(history)))


def _lines(history: History) -> Iterator[str]:
    records, last = list(history.stages.values()), None
    if not records:
        yield "The script ran no stage."
        return
    for record in records:
        if (query := history.query_of(record)) is not last and (last := query):
            yield f"Query: {textwrap.shorten(last.text, 110, placeholder=' ...')}"
        yield from _stage(record)
        yield ""
    seconds, memory = max(r.ended for r in records) - min(r.began for r in records), history.memory
    yield (
        f"{count(history.outcomes['done'], 'task')} in {seconds:.2f} s; peak memory "
        f"{format_size(memory.peak_bytes)} of {format_size(history.config.memory_limit)}; "
        f"{format_size(memory.spilled_bytes)} spilled."
    )
    for finding in findings(history):
        yield ""
        yield f"Finding: {finding.headline}"
        for paragraph in (finding.text, f"Remedy: {finding.remedy}"):
            yield from textwrap.wrap(paragraph, 118, initial_indent="  ", subsequent_indent="  ")


def _stage(record: StageHistory) -> Iterator[str]:
    stage = record.stage
    pieces = count(stage.pieces, "piece")
    yield f"Stage {stage.id}: {title(stage)}, {pieces}, {record.ended - record.began:.2f} s, {record.state}"
    if record.reason:
        yield f"  why:      {record.reason}"
    for name, reason in unsplit(stage):
        yield f"  unsplit:  {name}: {reason}"
    if record.retry_of:
        yield f"  follows:  stage {record.retry_of}, which ran out of memory"
    if record.inputs:
        stages = f"stage{'s' * (len(record.inputs) > 1)} {', '.join(map(str, record.inputs))}"
        yield f"  reads:    {format_size(record.total.read_bytes)} from {stages}"
    stored = f", {format_size(record.stored_bytes)}" if record.stored_bytes else ""
    yield f"  gives:    {count(record.total.rows, 'row')}{stored}" + f" ({stage.output})" * bool(stage.output)
    spilled = f", spilled {format_size(record.spilled_bytes)}" if record.spills else ""
    predicted, peak = format_size(record.predicted_bytes), format_size(record.peak_bytes)
    yield f"  memory:   predicted {predicted}, actual {peak} with the executor itself{spilled}"
    if record.error:
        yield f"  error:    {record.error.partition(chr(10))[0]}"
    for name, (seconds, rows) in sorted(record.operators.items(), key=lambda item: -item[1][0])[:_MOST_OPERATORS]:
        yield f"  {seconds:8.3f} s  {name:<28} {count(rows, 'row'):>20}"
