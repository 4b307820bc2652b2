// Worker memory: over time by operator, and a bar for each worker.

const MOST_LAYERS = 12;
const MOST_LEVELS = 500;
const OTHER_OPERATORS = "other operators";
const BYTE_STEPS = Array.from({ length: 50 }, (_, power) => 2 ** power);

/** The chosen workers' total after each sample in the window, and after those just outside it. */
let levels = [];

function rungs() {
  const { target_fraction, spill_fraction, pause_fraction, kill_fraction } = model.thresholds;
  const shares = {
    target: target_fraction,
    spill: spill_fraction,
    pause: pause_fraction,
    kill: kill_fraction,
    limit: 1,
  };
  return Object.entries(shares);
}

function levelsInWindow(worker) {
  const [start, stop] = timeline.window;
  const latest = new Map();
  const found = [];
  for (const sample of model.samples) {
    if (worker && sample.worker !== worker) continue;
    const last = found.at(-1);
    if (last?.time > stop) break;
    sample.limit ? latest.set(sample.worker, sample) : latest.delete(sample.worker);
    if (sample.time <= start) found.length = 0;
    const level = totalOf([...latest.values()]);
    // A sample's peak was reached before it, while tasks ran. A level without tasks is idle, and holds.
    if (last?.byOperator.size) last.peak = Math.max(last.peak, level.used - sample.used + sample.peak);
    found.push({ ...level, time: sample.time, peak: level.used });
  }
  const last = found.at(-1);
  const end = Math.min(stop, model.now);
  if (last?.time < end) found.push({ ...last, time: end, peak: last.used });
  return found.length > MOST_LEVELS ? thinned(found) : found;
}

/** The highest level in each span of time, and the last one if a silence follows it. */
function thinned(all) {
  const span = (timeline.window[1] - timeline.window[0]) / MOST_LEVELS;
  const kept = [];
  all.forEach((level, at) => {
    const last = kept.at(-1);
    const isBeforeSilence = (all[at + 1]?.time ?? Infinity) - level.time > 2 * span;
    if (!last || isBeforeSilence || Math.floor(last.time / span) !== Math.floor(level.time / span)) kept.push(level);
    else if (level.peak > last.peak) kept[kept.length - 1] = level;
  });
  return kept;
}

function totalOf(samples) {
  const total = { limit: 0, used: 0, managed: 0, disk: 0, byOperator: new Map() };
  for (const sample of samples) {
    for (const figure of ["limit", "used", "managed", "disk"]) total[figure] += sample[figure];
    for (const [name, bytes] of sample.byOperator)
      total.byOperator.set(name, (total.byOperator.get(name) ?? 0) + bytes);
  }
  return total;
}

const runningBytes = (level) => sum([...level.byOperator.values()]);
const restingBytes = (level) => Math.max(0, level.used - level.managed - runningBytes(level));
const chartLimit = () => (Number(byId("worker").value) && highest(levels.map(({ limit }) => limit))) || model.limit;

/** From the bottom up: each has a name, a fill, and its bytes at a level. */
function memoryLayers() {
  const peaks = new Map();
  for (const [name, bytes] of levels.flatMap((level) => [...level.byOperator])) {
    peaks.set(name, Math.max(peaks.get(name) ?? 0, bytes));
  }
  const largest = [...peaks.keys()].sort((a, b) => peaks.get(b) - peaks.get(a)).slice(0, MOST_LAYERS);
  const own = (name) => (level) => level.byOperator.get(name) ?? 0;
  const others = (level) => runningBytes(level) - sum(largest.map((name) => own(name)(level)));
  return [
    { label: "managed: stored data", fill: fills.managed, bytes: (level) => level.managed },
    { label: "unmanaged: outside tasks", fill: fills.unmanaged, bytes: restingBytes },
    ...[...peaks.keys()]
      .filter((name) => largest.includes(name))
      .map((name) => ({ label: name, fill: () => fills.operator(name), bytes: own(name) })),
    ...(peaks.size > MOST_LAYERS ? [{ label: OTHER_OPERATORS, fill: fills.others, bytes: others }] : []),
  ];
}

function drawRungs(plot) {
  const { ctx: pen, bbox } = plot;
  const pixel = devicePixelRatio;
  let lastLabel = -Infinity;
  for (const [name, share] of rungs().reverse()) {
    const y = Math.round(plot.valToPos(share * chartLimit(), "y", true)) + 0.5;
    const isLimit = name === "limit";
    pen.strokeStyle = pen.fillStyle = colour(isLimit ? "ink" : "quiet");
    pen.lineWidth = (isLimit ? 2 : 1) * pixel;
    pen.setLineDash(isLimit ? [] : [4 * pixel, 4 * pixel]);
    pen.stroke(new Path2D(`M${bbox.left} ${y}h${bbox.width}`));
    lastLabel = Math.max(y - (isLimit ? 2 * pixel : 0), lastLabel + 13 * pixel);
    const text = isLimit ? `limit ${size(chartLimit())}` : `${name} ${Math.round(100 * share)}%`;
    if (isLimit || !isNarrow()) marginText(plot, text, lastLabel);
  }
}

function describeLevel(event, time) {
  const level = levels.findLast((each) => each.time <= time) ?? levels[0];
  if (!level) return;
  showTooltip(event, `${size(level.used)} at ${clockTime(level.time, 0.1)}`, [
    ["Highest just after", level.peak > level.used && size(level.peak)],
    ...[...level.byOperator].map(([name, bytes]) => [name, size(bytes)]),
    ["Outside tasks", size(restingBytes(level))],
    ["Managed", size(level.managed)],
    ["Spilled", size(level.disk)],
  ]);
}

/** A level holds until the next. A slope would show memory that was never held. */
const paths = uPlot.paths.stepped({ align: 1 });
const byteAxis = { incrs: BYTE_STEPS, space: 26, values: (_plot, ticks) => ticks.map(size) };

const memoryChart = new TimeChart("memory-chart", {
  range: () => [0, Math.max(chartLimit(), highest(levels.map(({ peak }) => peak)))],
  axis: byteAxis,
  draw: drawRungs,
  hover: describeLevel,
  showsTime: false,
});

const diskChart = new TimeChart("disk-chart", {
  range: () => [0, Math.max(2 ** 20, highest(levels.map(({ disk }) => disk)))],
  axis: { ...byteAxis, splits: (_plot, _axis, low, high) => [low, high] },
  draw(plot) {
    plot.ctx.fillStyle = colour("quiet");
    marginText(plot, "on disk", plot.bbox.top + plot.bbox.height / 2);
  },
  hover: describeLevel,
});

function showMemoryOverTime() {
  const workers = [...new Set(model.samples.map(({ worker }) => worker))].sort((a, b) => a - b);
  setOptions(byId("worker"), [["", "all workers"], ...workers.map((worker) => [worker, workerName(worker)])]);
  levels = levelsInWindow(Number(byId("worker").value));
  const layers = memoryLayers();
  const times = levels.map(({ time }) => time);
  const tops = [];
  for (const layer of layers) tops.unshift(levels.map((level, at) => (tops[0]?.[at] ?? 0) + layer.bytes(level)));
  // Each area reaches down to zero, so the highest is painted first.
  const areas = layers.map(({ label, fill }) => ({ label, fill: () => fill().style, width: 0, paths })).reverse();
  const peak = { label: "peak", stroke: () => colour("ink"), width: 1, paths };
  memoryChart.show(216, [...areas, peak], [times, ...tops, levels.map((level) => level.peak)]);
  diskChart.show(
    74,
    [{ label: "disk", fill: () => fills.spilled().style, width: 0, paths }],
    [times, levels.map(({ disk }) => disk)],
  );
  const entry = ({ label, fill, bytes }) =>
    legendEntry(swatch(fill()), `${label}, up to ${size(highest(levels.map(bytes)))}`);
  setChildren(
    byId("memory-legend"),
    ...[...layers, { label: "spilled", fill: fills.spilled, bytes: (level) => level.disk }].map(entry),
    element("span", `— peak, up to ${size(highest(levels.map((level) => level.peak)))}`),
  );
}

/** A live page shows each worker as it is now. Afterwards that says little, so it shows each at its fullest. */
function barSamples() {
  if (!model.isFinal) return model.workers;
  const fullest = new Map();
  const load = (sample) => sample?.used + sample?.disk || 0;
  for (const sample of model.samples)
    if (load(sample) > load(fullest.get(sample.worker))) fullest.set(sample.worker, sample);
  return [...fullest.values()].sort((a, b) => a.worker - b.worker);
}

function workerBar(sample, span) {
  const { managed, used, limit, disk } = sample;
  const part = ({ background }, share) => withStyle(element("div"), { background, width: percent(share) });
  const running = [...sample.byOperator].map(([name, bytes]) => [fills.operator(name), bytes]);
  const held = [[fills.managed(), managed], [fills.unmanaged(), restingBytes(sample)], ...running];
  const room = element(
    ".bar.room",
    held.map(([fill, bytes]) => part(fill, bytes / limit)),
  );
  const parts = [
    withStyle(room, { width: percent(limit / span) }),
    part(fills.spilled(), Math.min(disk, span - limit) / span),
  ];
  const marks = rungs().map(([name, share]) => {
    const mark = withStyle(element(`.rung.${name}`), { left: percent((share * limit) / span) });
    return withProperties(mark, { title: `${name}: ${size(share * limit)}` });
  });
  const holders = [...sample.byOperator].map(([name, bytes]) => `${name} ${size(bytes)}`).join(", ");
  const text =
    `${size(used)} of ${size(limit)}${model.isFinal ? ` at ${clockTime(sample.time, 0.1)}` : ""}: ` +
    `managed ${size(managed)}, unmanaged ${size(used - managed)}${holders && ` (${holders})`}; ` +
    `spilled ${size(disk)}${disk > span - limit ? ", more than is drawn" : ""}`;
  return element(".worker", workerName(sample.worker), element(".bar", parts, marks), element("p.hint", text));
}

/** The limit lies at this share of the bars' width. */
function barScale(limitShare) {
  const labels = rungs().map(([name, share]) => {
    const label = name === "limit" ? element("span.beyond", "limit; then on disk") : element("span", percent(share));
    return withStyle(label, { left: percent(share * limitShare) });
  });
  return element(".worker.hint", model.isFinal ? "At its fullest" : "Now", element(".scale", labels));
}

/** Memory runs up to the limit, and what is on disk goes on beyond it. */
function showWorkerBars() {
  const samples = barSamples();
  const limit = highest(samples.map((sample) => sample.limit));
  const span = limit + Math.min(2 * limit, Math.max(limit / 2, highest(samples.map(({ disk }) => disk))));
  const bars = samples.map((sample) => workerBar(sample, span));
  const none = element("p.hint", "No worker has reported yet.");
  setChildren(byId("worker-bars"), ...(bars.length ? [barScale(limit / span), ...bars] : [none]));
}

function showMemory() {
  showMemoryOverTime();
  showWorkerBars();
}
