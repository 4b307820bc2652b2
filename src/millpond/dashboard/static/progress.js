// Progress: a row for each stage, under its query's text.

const MOST_ROWS = 150;
const COLUMNS = 10;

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

function timeLeft(stage) {
  if (!isActive(stage)) return "";
  if (stage.expectedEnd === null) return "not known";
  return stage.expectedEnd - model.now < 1 ? "soon" : `about ${duration(Math.round(stage.expectedEnd - model.now))}`;
}

const piecesDone = (stage) =>
  `${whole(stage.done)} of ${whole(stage.pieces)}${stage.split ? `, ${whole(stage.split)} split` : ""}`;

function stageRows(stage) {
  const sizes = [stage.readBytes, stage.storedBytes, stage.spilledBytes].map((bytes) => (bytes ? size(bytes) : "–"));
  const elapsed = duration((isActive(stage) ? model.now : stage.ended) - stage.began);
  const row = element(
    "tr.stage",
    clipped("td.text", swatch(fills.operator(stage.operator)), `${stage.id}: ${stage.title}`),
    element(stage.state === "failed" ? "td.text.alarm" : "td.text", stage.state),
    element("td", progressBar(stage)),
    [piecesDone(stage), whole(stage.rows), ...sizes, elapsed, timeLeft(stage)].map((text) => clipped("td", text)),
  );
  return stage.state === "failed" ? [row, fullRow(element("td.text.error.alarm", stage.error))] : [row];
}

const fullRow = (cell) => element("tr", withProperties(cell, { colSpan: COLUMNS }));

function statementRow(query) {
  const text = model.texts.get(query);
  const summary = element("summary.clipped", `Query ${query}${text && `: ${oneLine(text).slice(0, 300)}`}`);
  return fullRow(element("td.text.statement", element("details", summary, element("code", text))));
}

function showProgress() {
  const rows = [];
  let shown = 0;
  const chosen = queries();
  for (const [query, stages] of chosen) {
    if (shown >= MOST_ROWS) break;
    const latest = new Set(stages.slice(shown - MOST_ROWS));
    const some = stages.filter((stage) => latest.has(stage) || isActive(stage));
    rows.push(statementRow(query), ...some.flatMap(stageRows));
    shown += some.length;
  }
  const hidden = sum(chosen.map(([, stages]) => stages.length)) - shown;
  if (hidden) rows.push(fullRow(element("td.text.hint", `${counted(hidden, "earlier stage")} not shown.`)));
  setChildren(byId("stage-rows"), rows.length ? rows : fullRow(element("td.text.hint", "No stage has begun yet.")));
}
