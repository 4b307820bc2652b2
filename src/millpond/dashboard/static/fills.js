// The fills and marks that the views share, for canvases and for elements.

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

/** A square picture, as a CSS background. Hundreds of small canvases would each cost the browser a layer. */
function picture(side, draw) {
  const pixels = Math.round(side * devicePixelRatio);
  const canvas = withProperties(element("canvas"), { width: pixels, height: pixels });
  draw(canvas.getContext("2d", { willReadFrequently: true }), pixels);
  return { canvas, background: `url(${canvas.toDataURL()}) 0 0 / ${side}px` };
}

/** A fill has a plain `ground`, a `style` for canvases and a `background` for elements. */
function textured(ground, lines = "", ink = "#00000030") {
  if (!lines) return { ground, style: ground, background: ground };
  return remembered(ground + lines, () => {
    const { canvas, background } = picture(8, (pen, pixels) => {
      pen.scale(pixels / 8, pixels / 8);
      withProperties(pen, { fillStyle: ground, strokeStyle: ink }).fillRect(0, 0, 8, 8);
      pen.stroke(new Path2D(lines));
    });
    return { ground, style: canvas.getContext("2d").createPattern(canvas, "repeat"), background };
  });
}

const fills = {
  operator(name) {
    const index = Math.max(0, model.operatorNames.indexOf(name));
    return textured(PALETTE[index % PALETTE.length], TEXTURES[index % TEXTURES.length]);
  },
  transfer: () => textured(colour("transfer"), RISING, "#ffffff90"),
  spilled: () => textured(colour("spilled"), RISING, "#00000060"),
  managed: () => textured(colour("managed")),
  unmanaged: () => textured(colour("unmanaged"), "M3 4H5", colour("managed")),
  idle: () => textured(colour("card")),
  others: () => textured(colour("line")),
};

// Each is a name, a colour, and a shape about the origin.
const MARKS = {
  spilled: ["spilled", "spilled", new Path2D("M-5 -4H5L0 5Z")],
  split: ["out of memory, then split", "accent", new Path2D("M0 -6L5 0L0 6L-5 0Z")],
  killed: ["killed", "ink", new Path2D("M-5 -3L-3 -5L0 -2L3 -5L5 -3L2 0L5 3L3 5L0 2L-3 5L-5 3L-2 0Z")],
  failed: ["failed", "alarm", new Path2D("M-2 -6H2V1H-2ZM-2 3H2V6H-2Z")],
};

const MARK_SIDE = 14;

function markPicture(kind) {
  const [, tone, shape] = MARKS[kind];
  const draw = (pen, pixels) => {
    pen.translate(pixels / 2, pixels / 2);
    pen.scale(pixels / MARK_SIDE, pixels / MARK_SIDE);
    withProperties(pen, { fillStyle: colour(tone), strokeStyle: colour("card"), lineWidth: 2 });
    pen.stroke(shape);
    pen.fill(shape);
  };
  return remembered(`mark ${kind}`, () => picture(MARK_SIDE, draw));
}

const swatch = ({ background }) => withStyle(element("span.swatch"), { background });
const markSwatch = (kind) => withStyle(element("span.swatch.mark"), { background: markPicture(kind).background });
const legendEntry = (symbol, text) => clipped("span", symbol, text);
