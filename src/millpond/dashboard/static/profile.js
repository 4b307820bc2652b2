// The profile: DuckDB's operator timings, and a flame graph of users' Python.

const MOST_OPERATORS = 12;
const THINNEST_FLAME = 0.004;
const FLAME_COLOURS = ["#f6c85f", "#f4b183", "#f7dc8f", "#eeb7a0"];

/** The stack that the flame graph is zoomed into. */
let flameRoot = [];

function operatorTimings() {
  if (!model.chosen) return Object.entries(model.operators);
  const totals = new Map();
  for (const stage of stagesByQuery().flatMap(([, stages]) => stages)) {
    for (const [name, [seconds, rows]] of Object.entries(stage.operators)) {
      const known = totals.get(name) ?? [0, 0];
      totals.set(name, [known[0] + seconds, known[1] + rows]);
    }
  }
  return [...totals];
}

function showOperators() {
  const timings = operatorTimings().sort(([, [a]], [, [b]]) => b - a);
  if (!timings.length) {
    const note =
      "Nothing has been timed. Tasks are timed once the dashboard's link has been asked for, and inside a report.";
    return setChildren(byId("operators"), element("p.hint", note));
  }
  const total = sum(timings.map(([, [seconds]]) => seconds));
  const rows = timings.slice(0, MOST_OPERATORS).map(([name, [seconds, count]]) => {
    const figures = [duration(seconds), `${Math.round((100 * seconds) / total || 0)}%`, whole(count)];
    const share = element("td.wide", bar(["filled", seconds / timings[0][1][0]]));
    return element(
      "tr",
      element("td.text", name),
      share,
      figures.map((text) => element("td", text)),
    );
  });
  const figures = ["", "Time", "Share", "Rows out"].map((name) => element("th", name));
  const headings = [element("th.text", "Operator"), ...figures];
  const hasInput = timings.some(([name]) => name === "ARROW_INPUT");
  const note = hasInput
    ? " ARROW_INPUT waits for stored rows, or for a Python function and the query that feeds it."
    : "";
  setChildren(
    byId("operators"),
    element("table", element("thead", element("tr", headings)), element("tbody", rows)),
    element("p.hint", `Summed over threads and tasks.${note}`),
  );
}

function callTree() {
  const newNode = (path) => ({ path, seconds: 0, own: 0, calls: new Map() });
  const root = newNode([]);
  for (const [stack, seconds] of model.queries.get(model.chosen)?.stacks ?? model.stacks) {
    let node = root;
    root.seconds += seconds;
    for (const name of stack) {
      if (!node.calls.has(name)) node.calls.set(name, newNode([...node.path, name]));
      node = node.calls.get(name);
      node.seconds += seconds;
    }
    node.own += seconds;
  }
  return root;
}

function flame(node, shown, total) {
  const name = node.path.at(-1) ?? "All functions";
  const tone = FLAME_COLOURS[sum([...name].map((letter) => letter.codePointAt(0))) % FLAME_COLOURS.length];
  const button = withStyle(element("button.clipped", `${name}, ${duration(node.seconds)}`), { background: tone });
  withData(button, { key: `flame ${JSON.stringify(node.path)}` });
  button.addEventListener("click", () => {
    flameRoot = node === shown ? node.path.slice(0, -1) : node.path;
    hideTooltip();
    keepingFocus(showFlames);
  });
  const describe = (event) =>
    showTooltip(event, name, [
      ["With its calls", `${duration(node.seconds)}, ${Math.round((100 * node.seconds) / total)}%`],
      ["By itself", duration(node.own)],
    ]);
  for (const kind of ["mouseleave", "blur"]) button.addEventListener(kind, hideTooltip);
  button.addEventListener("mousemove", describe);
  button.addEventListener("keyup", () => {
    const { left, bottom } = button.getBoundingClientRect();
    describe({ clientX: left, clientY: bottom });
  });
  const calls = [...node.calls.values()]
    .filter((call) => call.seconds >= THINNEST_FLAME * shown.seconds)
    .sort((a, b) => b.seconds - a.seconds)
    .map((call) => withStyle(flame(call, shown, total), { width: percent(call.seconds / node.seconds) }));
  return element(".flame", button, element("div", calls));
}

function showFlames() {
  const root = callTree();
  const shown = flameRoot.reduce((node, name) => node.calls.get(name) ?? node, root);
  const note = root.seconds
    ? `Sampled over ${model.chosen ? `query ${model.chosen}` : "all queries"}. Callers are above. ` +
      "Choose a function to zoom in, and the top one to go back."
    : "No Python function has been sampled.";
  byId("flames").replaceChildren(root.seconds ? flame(shown, shown, root.seconds) : "", element("p.hint", note));
}

function showProfile() {
  showOperators();
  showFlames();
}
