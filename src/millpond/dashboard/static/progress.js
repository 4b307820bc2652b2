// Progress: a row for each stage, under its query's text.

const MOST_ROWS = 80;
const FIGURES = ["Pieces", "Rows", "Read", "Stored", "Spilled", "Time", "Time left"];
const COLUMNS = 3 + FIGURES.length;

const isActive = (stage) => stage.state === "running" || stage.state === "waiting";

function progressBar({ done, split, running, pieces }) {
  const finished = Math.min(done, pieces);
  const rest = pieces - finished;
  const cut = Math.min(split, rest);
  return bar(
    ["filled", finished / pieces],
    ["failed", cut / pieces],
    ["striped", Math.min(running, rest - cut) / pieces],
  );
}

function piecesDone({ state, done, split, pieces }) {
  if (state === "split") return `${whole(split)} of ${whole(pieces)}`;
  return `${whole(done)} of ${whole(pieces)}${split ? `, ${whole(split)} split` : ""}`;
}

function stageRows(stage) {
  const sizes = [stage.readBytes, stage.storedBytes, stage.spilledBytes].map((bytes) => (bytes ? size(bytes) : "–"));
  const elapsed = duration((isActive(stage) ? model.now : stage.ended) - stage.began);
  const row = element(
    "tr.stage",
    clipped("td.text", swatch(fills.operator(stage.operator)), `${stage.id}: ${stage.title}`),
    element(stage.state === "failed" ? "td.text.alarm" : "td.text", stage.state),
    element("td", progressBar(stage)),
    [piecesDone(stage), whole(stage.rows), ...sizes, elapsed, isActive(stage) ? timeLeft(stage.expectedEnd) : ""].map(
      (text, at) => withData(clipped("td", text), { name: FIGURES[at] }),
    ),
  );
  const error = model.queries.get(stage.query)?.error || stage.error;
  return stage.state === "failed" ? [row, fullRow(element("td.text.error.alarm", error))] : [row];
}

const fullRow = (cell) => element("tr", withProperties(cell, { colSpan: COLUMNS }));

function statementRow(query) {
  const text = textOf(query);
  const summary = element("summary.clipped", `Query ${query}${text && `: ${oneLine(text).slice(0, 300)}`}`);
  return fullRow(element("td.text.statement", element("details", withData(summary, { key: `text ${query}` }), element("code", text))));
}

const noStages = () => (model.chosen ? `Query ${model.chosen} has no stage to show.` : "No stage has begun yet.");

function showProgress() {
  const rows = [];
  const chosen = stagesByQuery();
  const most = chosen.length > 1 ? MOST_ROWS : Infinity;
  let shown = 0;
  for (const [query, stages] of chosen) {
    if (shown >= most) break;
    const latest = new Set(stages.slice(shown - most));
    const some = stages.filter((stage) => latest.has(stage) || isActive(stage));
    rows.push(statementRow(query), ...some.flatMap(stageRows));
    shown += some.length;
  }
  const hidden = sum(chosen.map(([, stages]) => stages.length)) - shown;
  if (hidden)
    rows.push(
      fullRow(
        element("td.text.hint", `${counted(hidden, "earlier stage")} not shown; choose a query to see all of its own.`),
      ),
    );
  setChildren(byId("stage-rows"), rows.length ? rows : fullRow(element("td.text.hint", noStages())));
}
