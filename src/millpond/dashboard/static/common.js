// Building elements, writing figures, and the fills and marks that the views share.

const byId = (id) => document.getElementById(id);

/** An element such as `td.text`. Strings among the children become text, never markup. */
function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = document.createElement(tag || "div");
  if (classes.length) node.className = classes.join(" ");
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

function withProperties(node, properties) {
  return Object.assign(node, properties);
}

function withStyle(node, style) {
  Object.assign(node.style, style);
  return node;
}

/** One line of text, whose whole shows on hovering. */
const clipped = (kind, ...children) => {
  const node = element(`${kind}.clipped`, ...children);
  return withProperties(node, { title: node.textContent });
};

const percent = (share) => `${Number(Math.max(0, Math.min(100, 100 * share || 0)).toFixed(3))}%`;

/** Segments are pairs of a class and a share of the width. */
const bar = (...segments) =>
  element(".bar", segments.map(([kind, share]) => withStyle(element(`.${kind}`), { width: percent(share) })));

/** Headings that start with `<` are of text columns; the others are of numbers. */
function table(headings, rows) {
  const cells = headings.map((name) => (name[0] === "<" ? element("th.text", name.slice(1)) : element("th", name)));
  return element("table", element("thead", element("tr", cells)), element("tbody", rows));
}

/** Options are pairs of a value and a text. An open list is left alone. */
function setOptions(select, options) {
  const key = JSON.stringify(options);
  if (select.dataset.key === key || (select.length && select.matches(":focus") && isOpen(select))) return;
  const chosen = select.value;
  select.dataset.key = key;
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value, false, String(value) === chosen)));
}

const isOpen = (select) => !CSS.supports("selector(:open)") || select.matches(":open");

const sum = (values) => values.reduce((total, value) => total + value, 0);
const highest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
const integers = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const whole = (number) => integers.format(number);
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const oneLine = (text) => text.replace(/\s+/g, " ").trim();
const workerName = (worker) => `worker-${worker}`;

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log2(bytes) / 10)));
  const value = bytes / 1024 ** power;
  return `${value >= 100 ? Math.round(value) : Number(value.toPrecision(3))} ${units[power]}`;
}

function duration(seconds) {
  if (seconds < 0.9995) return `${Number((seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0))} ms`;
  if (seconds < 120) return `${Number(seconds.toPrecision(3))} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 120 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** Facts are pairs of a name and a value; those without a value are left out. */
function showTooltip(event, title, facts) {
  const tooltip = byId("tooltip");
  const rows = facts.filter(([, value]) => value).flatMap(([name, value]) => [element("dt", name), element("dd", value)]);
  tooltip.replaceChildren(element("b", title), element("dl", rows));
  tooltip.hidden = false;
  withStyle(tooltip, { left: 0, top: 0 });
  const place = (at, length, room) => `${at + 14 + length < room ? at + 14 : Math.max(0, at - 14 - length)}px`;
  withStyle(tooltip, {
    left: place(event.clientX, tooltip.offsetWidth, document.documentElement.clientWidth),
    top: place(event.clientY, tooltip.offsetHeight, innerHeight),
  });
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}

const FONT = 'system-ui, "Liberation Sans", sans-serif';
const ON_COLOUR = "#14181d";
// Red, orange and grey are kept for transfer, spilled and managed data. All carry dark text, in both themes.
const PALETTE = ["#74aef2", "#6cc99a", "#c09df0", "#e3d35b", "#5fd0dc", "#f09ad3", "#b4d273", "#c9a888", "#9ba5f5"];
// Lines in a square of 8, so that no fill is told by its colour alone.
const TEXTURES = ["", "M0 4H8", "M4 0V8", "M0 0L8 8", "M3 4H5", "M0 4H8M4 0V8", "M0 8L8 0M0 0L8 8"];
const RISING = "M0 8L8 0M-1 1L1 -1M7 9L9 7";

const paints = new Map();

function remembered(key, make) {
  const name = `${document.documentElement.dataset.theme} ${devicePixelRatio} ${key}`;
  if (!paints.has(name)) paints.set(name, make());
  return paints.get(name);
}

const colour = (name) =>
  remembered(name, () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim());

function textured(ground, lines, ink = "#00000030") {
  if (!lines) return ground;
  return remembered(ground + lines, () => {
    const side = Math.round(8 * devicePixelRatio);
    const pen = withProperties(element("canvas"), { width: side, height: side }).getContext("2d");
    pen.scale(side / 8, side / 8);
    withProperties(pen, { fillStyle: ground, strokeStyle: ink }).fillRect(0, 0, 8, 8);
    pen.stroke(new Path2D(lines));
    return pen.createPattern(pen.canvas, "repeat");
  });
}

const fills = {
  operator(name) {
    const index = Math.max(0, model.operatorNames.indexOf(name));
    return textured(PALETTE[index % PALETTE.length], TEXTURES[index % TEXTURES.length]);
  },
  transfer: () => textured(colour("transfer"), RISING, "#ffffff90"),
  spilled: () => textured(colour("spilled"), RISING, "#00000060"),
  managed: () => colour("managed"),
  unmanaged: () => textured(colour("unmanaged"), "M3 4H5", colour("managed")),
  idle: () => colour("card"),
};

// Each is a name, a colour, and a shape about the origin.
const MARKS = {
  spilled: ["spilled", "spilled", new Path2D("M-5 -4H5L0 5Z")],
  split: ["out of memory, then split", "accent", new Path2D("M0 -6L5 0L0 6L-5 0Z")],
  killed: ["killed", "ink", new Path2D("M-5 -3L-3 -5L0 -2L3 -5L5 -3L2 0L5 3L3 5L0 2L-3 5L-5 3L-2 0Z")],
  failed: ["failed", "alarm", new Path2D("M-2 -6H2V1H-2ZM-2 3H2V6H-2Z")],
};

function drawMark(pen, kind, x, y) {
  const [, tone, shape] = MARKS[kind];
  pen.save();
  pen.translate(x, y);
  pen.scale(devicePixelRatio, devicePixelRatio);
  withProperties(pen, { fillStyle: colour(tone), strokeStyle: colour("card"), lineWidth: 2 });
  pen.stroke(shape);
  pen.fill(shape);
  pen.restore();
}

function drawnSwatch(kind, draw) {
  const side = Math.round(14 * devicePixelRatio);
  const canvas = withProperties(element(kind), { width: side, height: side });
  draw(canvas.getContext("2d"), side);
  return canvas;
}

const swatch = (fillStyle) =>
  drawnSwatch("canvas.swatch", (pen, side) => withProperties(pen, { fillStyle }).fillRect(0, 0, side, side));
const markSwatch = (kind) => drawnSwatch("canvas.swatch.mark", (pen, side) => drawMark(pen, kind, side / 2, side / 2));
const legendEntry = (symbol, text) => clipped("span", symbol, text);
