// Building elements, writing figures, and the tooltip.

const byId = (id) => document.getElementById(id);

/** An element such as `td.text`. Strings among the children become text, never markup. */
function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = document.createElement(tag || "div");
  if (classes.length) node.className = classes.join(" ");
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

/** Children that are as they were stay, so that the browser need not lay them out and paint them again. */
function setChildren(container, ...children) {
  const keyOf = (node) => node.contentKey ?? (node.contentKey = node.outerHTML);
  const old = new Map([...container.children].map((node) => [keyOf(node), node]));
  const wanted = children.flat().map((child) => {
    const same = old.get(keyOf(child));
    old.delete(keyOf(child));
    return same ?? child;
  });
  const staying = new Set(wanted);
  for (const node of [...container.children]) if (!staying.has(node)) node.remove();
  let next = container.firstElementChild;
  for (const node of wanted) {
    if (node === next) next = next.nextElementSibling;
    else container.insertBefore(node, next);
  }
}

/** Drawing replaces elements. The keyboard's focus passes to the one with the same key. */
function keepingFocus(draw) {
  const key = document.activeElement?.dataset.key;
  draw();
  if (!key || document.activeElement?.dataset.key === key) return;
  document.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

function withData(node, data) {
  Object.assign(node.dataset, data);
  return node;
}

const isNarrow = () => matchMedia("(width < 700px)").matches;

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
  element(
    ".bar",
    segments.map(([kind, share]) => withStyle(element(`.${kind}`), { width: percent(share) })),
  );

/** Options are pairs of a value and a text. The first is chosen if the chosen one is gone. */
function setOptions(select, options) {
  const chosen = select.value;
  setChildren(
    select,
    options.map(([value, text]) => new Option(text, value)),
  );
  if (select.value !== chosen) select.selectedIndex = 0;
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
const highest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
const integers = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const whole = (number) => integers.format(number);
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const oneLine = (text) => text.replace(/\s+/g, " ").trim();
const workerName = (worker) => model.workerNames?.[worker] ?? `worker-${worker}`;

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
function described(title, facts) {
  const rows = facts
    .filter(([, value]) => value)
    .flatMap(([name, value]) => [element("dt", name), element("dd", value)]);
  return [element("b", title), element("dl", rows)];
}

function showTooltip(event, title, facts) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...described(title, facts));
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
