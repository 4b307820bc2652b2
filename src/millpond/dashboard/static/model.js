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
  queries: new Map(),
  /** The number of the query that is marked in every view, or 0. */
  chosen: 0,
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
  const bytes = Uint8Array.fromBase64?.(base64) ?? Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new DataView(await new Response(stream).arrayBuffer());
}

/** A row of a block. Its fields are read from there when asked for, which is far cheaper than copying 100,000. */
class Attempt {
  static bytes = 0;

  static define({ fields, codes, outcomes }) {
    fields.forEach((field, index) => {
      const [bytes, read] = READERS[codes[index]];
      const offset = Attempt.bytes;
      const value = field === "outcome" ? (view, at) => outcomes[read(view, at)] : read;
      Object.defineProperty(Attempt.prototype, field, {
        get() {
          return value(this.view, this.at + offset);
        },
      });
      Attempt.bytes += bytes;
    });
  }

  constructor(view, at, number) {
    this.view = view;
    this.at = at;
    this.number = number;
  }

  get stop() {
    return this.start + this.seconds;
  }
}

function addAttempts(first, view) {
  for (let at = 0, number = first; at < view.byteLength; at += Attempt.bytes, number++) {
    if (number < model.heard) continue;
    model.attempts.push(new Attempt(view, at, number));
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
  const { blocks, mishaps, stages, stageIds, queries, samples, replacesSamples, workers, stacks, ...plain } = snapshot;
  const views = await Promise.all((blocks ?? []).map(([, data]) => inflated(data)));
  Object.assign(model, plain);
  if (!blocks) return;

  if (!Attempt.bytes) Attempt.define(model.layout);
  views.forEach((view, index) => addAttempts(blocks[index][0], view));
  if (model.attempts.length > 1.1 * model.layout.most) model.attempts = model.attempts.slice(-model.layout.most);
  for (const [number, [message, wasSplit]] of Object.entries(mishaps)) {
    model.mishaps.set(Number(number), { message, wasSplit });
  }
  keepOnly(model.mishaps, (number) => number >= model.attempts[0].number);

  for (const stage of stages) model.stages.set(stage.id, stage);
  for (const query of queries) model.queries.set(query.number, query);
  const [known, listed] = [new Set(stageIds), new Set(model.queryNumbers)];
  keepOnly(model.stages, (id) => known.has(id));
  keepOnly(model.queries, (number) => listed.has(number));
  if (!listed.has(model.chosen)) model.chosen = 0;

  // An operator keeps its place here, and so its fill, for as long as the page is open.
  const names = [...model.labels.slice(1).map(([, name]) => name), ...stages.map((stage) => stage.operator)];
  model.operatorNames = [...new Set([...model.operatorNames, ...names])];
  model.samples = (replacesSamples ? [] : model.samples).concat(samples.map(readSample));
  model.samples.sort((a, b) => a.time - b.time); // that of a short task comes after its end
  model.workers = workers.map(readSample);
  model.stacks = stacks ?? model.stacks;
}

function keepOnly(map, isWanted) {
  for (const key of map.keys()) if (!isWanted(key)) map.delete(key);
}

/** Each query's number and stages, the latest first; only the chosen one, if there is one. */
function stagesByQuery() {
  const groups = new Map();
  for (const stage of model.stages.values()) {
    if (!groups.has(stage.query)) groups.set(stage.query, []);
    groups.get(stage.query).push(stage);
  }
  return [...groups].filter(([query]) => !model.chosen || query === model.chosen).reverse();
}

const textOf = (query) => model.queries.get(query)?.text ?? "";
const queryOf = (task) => model.stages.get(task.stage)?.query;
