// The page's copy of the history, brought up to date by each snapshot. Times are seconds since the history began.

const model = {
  revision: 0,
  now: 0,
  isFinal: false,
  /** The number of the next attempt to be heard of. */
  heard: 0,
  attempts: [],
  running: [],
  mishaps: new Map(),
  stages: new Map(),
  texts: new Map(),
  samples: [],
  stacks: [],
  operatorNames: [],
};

// For each of the codes of Python's `struct`: its size, and how to read it.
const READERS = {
  d: [8, (view, at) => view.getFloat64(at, true)],
  f: [4, (view, at) => view.getFloat32(at, true)],
  q: [8, (view, at) => view.getUint32(at, true) + 2 ** 32 * view.getInt32(at + 4, true)],
  I: [4, (view, at) => view.getUint32(at, true)],
  H: [2, (view, at) => view.getUint16(at, true)],
  B: [1, (view, at) => view.getUint8(at)],
};

async function inflated(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new DataView(await new Response(stream).arrayBuffer());
}

function addAttempts(first, view, { fields, codes, outcomes }) {
  const readers = [...codes].map((code) => READERS[code]);
  // Copies of one object share its shape, which makes 100,000 of them several times faster to fill and to draw.
  const blank = Object.fromEntries([...fields, "number", "stop"].map((field) => [field, null]));
  for (let at = 0, number = first; at < view.byteLength; number++) {
    const attempt = { ...blank };
    for (let index = 0; index < fields.length; index++) {
      attempt[fields[index]] = readers[index][1](view, at);
      at += readers[index][0];
    }
    if (number < model.heard) continue;
    attempt.number = number;
    attempt.stop = attempt.start + attempt.seconds;
    attempt.outcome = outcomes[attempt.outcome];
    model.attempts.push(attempt);
    model.heard = number + 1;
  }
}

function readSample([time, worker, limit, used, peak, managed, onDisk, disk, byLabel]) {
  const byOperator = new Map();
  for (const [label, bytes] of byLabel) {
    const operator = operatorOf(label);
    byOperator.set(operator, (byOperator.get(operator) ?? 0) + bytes);
  }
  return { time, worker, limit, used, peak, managed, onDisk, disk, byOperator };
}

const titleOf = (label) => model.labels[label][0];
const operatorOf = (label) => model.labels[label][1];

async function absorb(snapshot) {
  const { blocks, mishaps, stages, stageIds, texts, samples, replacesSamples, workers, stacks, ...plain } = snapshot;
  const views = await Promise.all((blocks ?? []).map(([, data]) => inflated(data)));
  Object.assign(model, plain);
  if (!blocks) return;

  views.forEach((view, index) => addAttempts(blocks[index][0], view, model.layout));
  if (model.attempts.length > 1.1 * model.layout.most) model.attempts = model.attempts.slice(-model.layout.most);
  for (const [number, [message, wasSplit]] of Object.entries(mishaps)) {
    model.mishaps.set(Number(number), { message, wasSplit });
  }
  keepOnly(model.mishaps, (number) => number >= model.attempts[0].number);

  for (const stage of stages) model.stages.set(stage.id, stage);
  for (const [query, text] of Object.entries(texts)) model.texts.set(Number(query), text);
  const known = new Set(stageIds);
  keepOnly(model.stages, (id) => known.has(id));
  const queries = new Set([...model.stages.values()].map((stage) => stage.query));
  keepOnly(model.texts, (query) => queries.has(query));

  // An operator keeps its place here, and so its fill, for as long as the page is open.
  const names = [...model.labels.slice(1).map(([, name]) => name), ...stages.map((stage) => stage.operator)];
  model.operatorNames = [...new Set([...model.operatorNames, ...names])];
  model.samples = (replacesSamples ? [] : model.samples).concat(samples.map(readSample));
  model.workers = workers.map(readSample);
  model.stacks = stacks ?? model.stacks;
}

function keepOnly(map, isWanted) {
  for (const key of map.keys()) if (!isWanted(key)) map.delete(key);
}

/** Each query's number and stages, the latest first; only the chosen one, unless `all`. */
function queries({ all = false } = {}) {
  const groups = new Map();
  for (const stage of model.stages.values()) {
    if (!groups.has(stage.query)) groups.set(stage.query, []);
    groups.get(stage.query).push(stage);
  }
  const chosen = Number(byId("query").value);
  return [...groups].filter(([query]) => all || !chosen || query === chosen).reverse();
}
