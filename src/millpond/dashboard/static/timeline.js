// Charts over time. They share one window, so zooming in one zooms all.

const axisWidth = () => (isNarrow() ? 54 : 88);
const rightMargin = () => (isNarrow() ? 4 : 96);
const SHORTEST_WINDOW = 0.001;
// A live page opens on the work since the last pause of this many seconds.
const PAUSE = 60;

const timeline = {
  /** "all", "latest", or a start and an end. */
  choice: "all",
  window: [0, 1],
  /** Of the charts. Measuring it for each would make the browser lay out the page each time. */
  width: 0,
  onChange() {},

  choose(choice) {
    this.choice = choice;
    hideTooltip();
    this.onChange();
  },

  update() {
    this.width = byId("task-chart").clientWidth;
    this.window = Array.isArray(this.choice) ? this.choice : this.extent(this.choice === "latest" ? PAUSE : Infinity);
    for (const name of ["all", "latest"]) byId(`zoom-${name}`).setAttribute("aria-pressed", this.choice === name);
  },

  extent(pause) {
    const { attempts, running } = model;
    const stop = running.length ? model.now : (attempts.at(-1)?.stop ?? model.now);
    let start = running.reduce((first, task) => Math.min(first, task.start), stop);
    for (let at = attempts.length - 1; at >= 0 && start - attempts[at].stop < pause; at--) {
      start = Math.min(start, attempts[at].start);
    }
    const margin = Math.max(stop - start, 0.1) / 100;
    return [start - margin, stop + margin];
  },

  zoom(factor, about = sum(this.window) / 2) {
    const [start, stop] = this.window.map((edge) => about + (edge - about) * factor);
    const [first, last] = this.extent(Infinity);
    if (factor > 1 && stop - start >= last - first) this.choose("all");
    else if (stop - start >= SHORTEST_WINDOW) this.choose([start, stop]);
  },

  /** Moves only if the span is not all in the window. */
  reveal(start, stop) {
    const [first, last] = this.window;
    if (start >= first && stop <= last) return this.onChange();
    const half = Math.max(last - first, 1.1 * (stop - start)) / 2;
    this.choose([-half, half].map((edge) => (start + stop) / 2 + edge));
  },

  move(share) {
    const [start, stop] = this.window;
    this.choose([start, stop].map((edge) => edge + share * (stop - start)));
  },
};

function clockTime(seconds, step = 1) {
  const digits = Math.max(0, Math.ceil(-Math.log10(step) - 1e-9));
  if (timeline.window[1] < 300) return `${seconds.toFixed(digits)} s`;
  if (seconds < 0) return "";
  const two = (number, places = 0) => number.toFixed(places).padStart(places ? places + 3 : 2, "0");
  const time = Number(seconds.toFixed(digits));
  return `${Math.floor(time / 3600)}:${two(Math.floor(time / 60) % 60)}:${two(time % 60, digits)}`;
}

/** Beside the plot; or inside its right edge, where there is no room. */
function marginText({ ctx: pen, bbox }, text, y) {
  const [gap, right] = [6 * devicePixelRatio, bbox.left + bbox.width];
  if (!isNarrow()) return pen.fillText(text, right + gap, y);
  pen.fillText(text, right - gap - pen.measureText(text).width, y + gap * 1.5);
}

const TIME_STEPS = [1e-4, 1e-3, 0.01, 0.1]
  .flatMap((unit) => [unit, 2 * unit, 5 * unit])
  .concat([1, 60].flatMap((unit) => [1, 2, 5, 10, 30].map((count) => count * unit)))
  .concat([1, 2, 6, 12, 24, 168, 720, 8760].map((hours) => hours * 3600));

class TimeChart {
  /** `draw(plot)` paints over the series; `hover(event, time, value)` shows a tooltip, and hears clicks too. */
  constructor(id, { axis, range, draw = () => {}, hover, showsTime = true }) {
    Object.assign(this, { box: byId(id), axis, range, draw, hover, showsTime });
  }

  /** Series are uPlot's options, each with a `label`, and with its values in `data` after the times. */
  show(height, series = [{}], data = [timeline.window, [null, null]]) {
    const key = JSON.stringify([isNarrow(), ...series.map(({ label }) => label)]);
    const width = timeline.width;
    if (key !== this.key) {
      this.plot?.destroy();
      this.key = key;
      this.plot = new uPlot(this.options(width, height, series), data, this.box);
      this.listen(this.plot);
      return;
    }
    if (width !== this.plot.width || height !== this.plot.height) this.plot.setSize({ width, height });
    this.plot.setData(data);
  }

  options(width, height, series) {
    const style = { font: `12px ${FONT}`, stroke: () => colour("quiet"), ticks: { show: false }, gap: 4 };
    const grid = { stroke: () => colour("track"), width: 1 };
    const values = (_plot, times, _axis, _space, step) =>
      times.map((time) => (this.showsTime ? clockTime(time, step) : ""));
    return {
      width,
      height,
      padding: [8, rightMargin(), 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { setScale: false, dist: 4 }, bind: { dblclick: () => null } },
      scales: { x: { time: false, range: () => timeline.window }, y: { range: () => this.range() } },
      axes: [
        { ...style, grid, values, size: this.showsTime ? 22 : 8, space: 90, incrs: TIME_STEPS },
        { ...style, grid, size: axisWidth(), ...this.axis },
      ],
      series: [{}, ...series.map((one) => ({ points: { show: false }, ...one }))],
      hooks: { draw: [(plot) => this.paint(plot)], setSelect: [(plot) => this.select(plot)] },
    };
  }

  paint(plot) {
    plot.ctx.save();
    withProperties(plot.ctx, { font: `${12 * devicePixelRatio}px ${FONT}`, textAlign: "left", textBaseline: "middle" });
    this.markChosen(plot);
    this.draw(plot);
    plot.ctx.restore();
  }

  markChosen(plot) {
    const query = model.queries.get(model.chosen);
    if (!query) return;
    const { left, top, width, height } = plot.bbox;
    const xOf = (time) => Math.max(left, Math.min(left + width, plot.valToPos(time, "x", true)));
    const [start, stop] = [query.began, query.ended ?? model.now].map(xOf);
    withProperties(plot.ctx, { fillStyle: colour("chosen") }).fillRect(start, top, stop - start, height);
    withProperties(plot.ctx, { fillStyle: colour("accent") });
    plot.ctx.fillRect(start, top, Math.max(2, stop - start), 3 * devicePixelRatio);
  }

  select(plot) {
    const { left, width } = plot.select;
    const [start, stop] = [left, left + width].map((x) => plot.posToVal(x, "x"));
    plot.setSelect({ width: 0, height: 0 }, false);
    if (stop - start >= SHORTEST_WINDOW) timeline.choose([start, stop]);
  }

  listen(plot) {
    const timeAt = (event) => plot.posToVal(event.clientX - plot.over.getBoundingClientRect().left, "x");
    const valueAt = (event) => plot.posToVal(event.clientY - plot.over.getBoundingClientRect().top, "y");
    for (const kind of ["mousemove", "click"])
      plot.over.addEventListener(kind, (event) => this.hover(event, timeAt(event), valueAt(event)));
    plot.over.addEventListener("mouseleave", hideTooltip);
    plot.over.addEventListener("dblclick", () => timeline.choose(model.isFinal ? "all" : "latest"));
    const scroll = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      timeline.zoom(Math.exp(Math.max(-0.4, Math.min(0.4, event.deltaY / 100))), timeAt(event));
    };
    plot.over.addEventListener("wheel", scroll, { passive: false });
  }
}
