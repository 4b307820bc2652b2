// The task stream: a lane for each executor. One that replaces another takes over its lane.

const LANE_HEIGHT = 46;
const MARK_WIDTH = 11;
const TALLEST_STREAM = 560;

/** Each has a worker, a place on it, and its tasks in the window. */
let lanes = [];
/** The task whose details stand under the chart. */
let picked = null;

const isSame = (one, other) => one.task === other?.task && one.attempt === other.attempt;
const allTasks = () =>
  model.attempts.concat(model.running.map((task) => ({ ...task, stop: model.now, outcome: "running" })));

function lanesInWindow() {
  const [start, stop] = timeline.window;
  const found = new Map();
  for (const task of allTasks()) {
    if (task.stop < start || task.start > stop) continue;
    const key = task.worker * 4096 + task.lane;
    if (!found.has(key)) found.set(key, { key, worker: task.worker, lane: task.lane, tasks: [] });
    found.get(key).tasks.push(task);
  }
  return [...found.values()].sort((a, b) => a.key - b.key);
}

const NO_MARKS = [];

function marksOf(task) {
  if (task.outcome === "done" && !task.spilled_bytes) return NO_MARKS;
  const marks = task.spilled_bytes ? ["spilled"] : [];
  if (task.was_killed) marks.push("killed");
  if (model.mishaps.get(task.number)?.wasSplit) marks.push("split");
  else if (!["done", "running", "cancelled"].includes(task.outcome)) marks.push("failed");
  return marks;
}

function drawLane(plot, tasks, top, height) {
  const { ctx: pen, bbox } = plot;
  const [start, stop] = timeline.window;
  const pixel = devicePixelRatio;
  const xOf = (time) => bbox.left + bbox.width * Math.max(0, Math.min(1, (time - start) / (stop - start)));
  const markRoom = height > 30 * pixel ? 14 * pixel : 0;
  const [y, tall] = [Math.round(top + markRoom + pixel), Math.max(1, Math.round(height - markRoom - 3 * pixel))];
  const transfer = fills.transfer();
  const marked = [];
  const labelFills = [];
  let painted = -1;
  let outline = null;
  for (const task of tasks) {
    const left = Math.round(xOf(task.start));
    const right = Math.max(left + 1, Math.round(xOf(task.stop)));
    const marks = marksOf(task);
    if (marks.length) marked.push([Math.max(right, bbox.left + marks.length * MARK_WIDTH * pixel), marks]);
    if (picked && isSame(task, picked)) outline = [left, y, right - left, tall];
    if (right === painted && right - left <= 1) continue; // many tasks may share a pixel
    painted = right;
    const width = right - left > 4 * pixel ? right - left - pixel : right - left;
    const moved = Math.min(width, Math.round(xOf(task.start + (task.transfer_seconds ?? 0))) - left);
    pen.globalAlpha = task.outcome === "running" || task.outcome === "cancelled" ? 0.75 : 1;
    if (model.chosen && queryOf(task) !== model.chosen) pen.globalAlpha = 0.2;
    const fill = (labelFills[task.label] ??= fills.operator(operatorOf(task.label)));
    pen.fillStyle = width > 3 * pixel ? fill.style : fill.ground;
    pen.fillRect(left, y, width, tall);
    if (moved > 0)
      withProperties(pen, { fillStyle: moved > 3 * pixel ? transfer.style : transfer.ground }).fillRect(
        left,
        y,
        moved,
        tall,
      );
    pen.globalAlpha = 1;
    if (tall >= 13 * pixel && width - moved > 28 * pixel) {
      const names = [titleOf(task.label), operatorOf(task.label)];
      if (task.outcome !== "done") names.unshift(`${names[0]}, ${task.outcome}`);
      const name = names.find((text) => pen.measureText(text).width < width - moved - 8 * pixel);
      if (name) withProperties(pen, { fillStyle: ON_COLOUR }).fillText(name, left + moved + 4 * pixel, y + tall / 2);
    }
  }
  if (outline) withProperties(pen, { strokeStyle: colour("ink"), lineWidth: 2 * pixel }).strokeRect(...outline);
  drawMarks(pen, marked, markRoom ? top + markRoom / 2 + pixel : y + tall / 2);
}

/** Over the end of each task. Where they crowd, some are left out, and the graver ones lie on top. */
function drawMarks(pen, marked, y) {
  const room = MARK_WIDTH * devicePixelRatio;
  for (const kind of Object.keys(MARKS)) {
    const { canvas } = markPicture(kind);
    let last = -Infinity;
    for (const [right, marks] of marked) {
      const x = right - room * (marks.length - marks.indexOf(kind) - 0.5);
      if (!marks.includes(kind) || Math.abs(x - last) < room) continue;
      pen.drawImage(canvas, Math.round(x - canvas.width / 2), Math.round(y - canvas.height / 2));
      last = x;
    }
  }
}

function describeTask(event, time, place) {
  const slack = (3 * (timeline.window[1] - timeline.window[0])) / taskChart.plot.over.clientWidth;
  const distance = (task) => Math.max(0, task.start - time, time - task.stop);
  const tasks = lanes[Math.floor(lanes.length - place)]?.tasks ?? [];
  const task = tasks.reduce((best, other) => (distance(other) < (best ? distance(best) : slack) ? other : best), null);
  if (event.type === "click") return pick(task);
  task ? showTooltip(event, titleOf(task.label), factsOf(task)) : hideTooltip();
}

function pick(task) {
  picked = task;
  byId("task-details").replaceChildren(...(task ? described(titleOf(task.label), factsOf(task)) : []));
  task ? timeline.reveal(task.start, task.stop) : timeline.onChange();
}

/** Through the tasks in the order of their starts; through those of the chosen query, if there is one. */
function pickByKey(event) {
  const tasks = allTasks().filter((task) => !model.chosen || queryOf(task) === model.chosen);
  const at = tasks.sort((a, b) => a.start - b.start).findIndex((task) => isSame(task, picked));
  const places = { ArrowRight: at + 1, ArrowLeft: at < 0 ? Infinity : at - 1, Home: 0, End: Infinity };
  Object.assign(places, { PageDown: at + 20, PageUp: at - 20 });
  if (event.key === "Escape") return pick(null);
  if (!(event.key in places)) return;
  event.preventDefault();
  pick(tasks[Math.max(0, Math.min(tasks.length - 1, places[event.key]))]);
}

function factsOf(task) {
  const mishap = model.mishaps.get(task.number);
  const fate = [task.outcome, task.was_killed && "killed", mishap?.wasSplit && "then split"].filter(Boolean);
  return [
    ["Task", `${task.task} of stage ${task.stage}${task.attempt > 1 ? `, attempt ${task.attempt}` : ""}`],
    ["Query", queryOf(task) && `${queryOf(task)}: ${oneLine(textOf(queryOf(task))).slice(0, 80)}`],
    ["Outcome", fate.join(", ")],
    ["Where", workerName(task.worker) + (task.executor === undefined ? "" : `, executor ${task.executor}`)],
    ["Time", `${duration(task.stop - task.start)}, from ${clockTime(task.start, 0.01)}`],
    ["Transfer", task.transfer_bytes && `${size(task.transfer_bytes)} in ${duration(task.transfer_seconds)}`],
    ["Rows", task.outcome === "done" && whole(task.rows)],
    ["Stored", task.stored_bytes && size(task.stored_bytes)],
    ["Peak memory", task.peak_bytes && size(task.peak_bytes)],
    ["Spilled", task.spilled_bytes && size(task.spilled_bytes)],
    ["Error", mishap?.message],
  ];
}

function laneName(plot, place) {
  const index = Math.floor(lanes.length - place);
  const every = Math.ceil((14 * devicePixelRatio * lanes.length) / plot.bbox.height);
  const { worker, lane } = lanes[index];
  return index % every ? "" : `${isNarrow() ? worker : workerName(worker)} · ${lane + 1}`;
}

const taskChart = new TimeChart("task-chart", {
  range: () => [0, Math.max(1, lanes.length)],
  axis: {
    grid: { show: false },
    space: 1,
    splits: () => lanes.map((_, index) => index + 0.4),
    values: (plot, places) => places.map((place) => laneName(plot, place)),
  },
  draw(plot) {
    const height = plot.bbox.height / lanes.length;
    lanes.forEach((lane, index) => drawLane(plot, lane.tasks, plot.bbox.top + index * height, height));
  },
  hover: describeTask,
});

function showTasks() {
  lanes = lanesInWindow();
  taskChart.show(30 + Math.min(TALLEST_STREAM, Math.max(1, lanes.length) * LANE_HEIGHT));
  const counts = new Map();
  const marks = Object.fromEntries(Object.keys(MARKS).map((kind) => [kind, 0]));
  const byLabel = model.labels.map(() => 0);
  for (const { tasks } of lanes) {
    for (const task of tasks) {
      byLabel[task.label]++;
      for (const kind of marksOf(task)) marks[kind]++;
    }
  }
  byLabel.forEach(
    (count, label) => count && counts.set(operatorOf(label), (counts.get(operatorOf(label)) ?? 0) + count),
  );
  setChildren(
    byId("task-legend"),
    ...[...counts].map(([name, count]) => legendEntry(swatch(fills.operator(name)), `${name}: ${whole(count)}`)),
    legendEntry(swatch(fills.transfer()), "transfer"),
    legendEntry(swatch(fills.idle()), "idle"),
    ...Object.entries(marks).map(([kind, count]) =>
      legendEntry(markSwatch(kind), `${MARKS[kind][0]}: ${whole(count)}`),
    ),
  );
  const shown = sum([...counts.values()]);
  byId("task-chart").ariaLabel = `${counted(shown, "attempt")} in ${counted(lanes.length, "lane")}`;
  const forgotten = model.totals.attempts - model.attempts.length;
  const note = forgotten > 0 ? `The first ${counted(forgotten, "attempt")} are no longer kept.` : "";
  byId("task-note").textContent = model.totals.attempts || model.running.length ? note : "No task has run yet.";
}
