// Loading the history, saved or live, and deciding when each view is drawn.

const VIEWS = {
  summary: showSummary,
  queries: showQueries,
  tasks: showTasks,
  memory: showMemory,
  progress: showProgress,
  graph: showGraph,
  profile: showProfile,
  findings: showFindings,
};
// The browser shares its CPUs with the job, so meanwhile a view that is scrolled away is drawn only this often.
const UNSEEN_MILLISECONDS = 15000;
// While tasks run, drawing may take this share of the time, unless the page would then be older than this.
const DRAWING_SHARE = 0.02;
const LONGEST_REST = 3000;
const RETRY_MILLISECONDS = 3000;
const THEME = "millpond-theme";

const stale = new Set();
const seen = new Set();
const drawnAt = new Map();
let lastRest = 0;
let isBusy = false;

function draw(names = Object.keys(VIEWS)) {
  if (!model.revision) return;
  timeline.update();
  for (const name of names) {
    keepingFocus(VIEWS[name]);
    stale.delete(name);
    drawnAt.set(name, performance.now());
  }
}

/** A view in which text is being selected is left as it is. */
function drawStale() {
  const selection = getSelection();
  const pause = isBusy ? UNSEEN_MILLISECONDS : 0;
  const isDue = (name) => seen.has(name) || performance.now() - (drawnAt.get(name) ?? -Infinity) > pause;
  const isHeld = (name) => !selection.isCollapsed && byId(name).contains(selection.anchorNode);
  const due = Object.keys(VIEWS).filter((name) => stale.has(name) && isDue(name) && !isHeld(name));
  if (due.length && !document.hidden) draw(due);
}

function drawAndTime() {
  const began = performance.now();
  if (document.hidden || !stale.size) return;
  drawStale();
  const painted = () => (lastRest = Math.min(LONGEST_REST, (performance.now() - began) / DRAWING_SHARE));
  requestAnimationFrame(() => setTimeout(painted));
}

function setStatus(state, text) {
  document.body.dataset.state = state;
  if (byId("status").textContent !== text) byId("status").textContent = text;
}

/** The server holds each request for `wait` seconds. A page that is costly to draw, or hidden, asks less often. */
async function follow() {
  const headers = { Authorization: `Bearer ${new URLSearchParams(location.search).get("token")}` };
  timeline.choice = "latest";
  while (!model.isFinal) {
    const known = model.revision;
    const rest = document.hidden ? LONGEST_REST : isBusy ? lastRest : 0;
    const wait = known ? Math.max(1, Math.ceil(rest / 1000)) : 0;
    const response = await fetch(`state?revision=${known}&attempts=${model.heard}&wait=${wait}`, { headers }).catch(
      () => null,
    );
    const snapshot = response?.ok && (await response.json().catch(() => null));
    if (response?.status === 403) break; // another session has the port now
    if (!snapshot) {
      setStatus("lost", "No answer from the session; this is its last known state");
      await new Promise((resume) => setTimeout(resume, RETRY_MILLISECONDS));
      continue;
    }
    await absorb(snapshot);
    isBusy = model.revision !== known || model.running.length > 0;
    if (isBusy) Object.keys(VIEWS).forEach((name) => stale.add(name));
    drawAndTime();
    setStatus("live", "● Live");
  }
  model.isFinal = true;
  draw();
  setStatus("ended", "The session has ended");
}

async function showSaved(text) {
  await absorb(JSON.parse(text));
  draw();
  const began = new Date(model.epoch * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  setStatus("saved", `Report of ${duration(model.now)} from ${began}`);
}

/** A browser may forbid it. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  byId("theme").textContent = isDark ? "Light theme" : "Dark theme";
  draw();
}

function listen() {
  const clicks = {
    theme() {
      setTheme(document.documentElement.dataset.theme !== "dark");
      withStorage((storage) => storage.setItem(THEME, document.documentElement.dataset.theme));
    },
    "no-query": () => choose(0),
    earlier: () => timeline.move(-0.5),
    later: () => timeline.move(0.5),
    "zoom-in": () => timeline.zoom(0.5),
    "zoom-out": () => timeline.zoom(2),
    "zoom-latest": () => timeline.choose("latest"),
    "zoom-all": () => timeline.choose("all"),
  };
  for (const [id, action] of Object.entries(clicks)) byId(id).addEventListener("click", action);
  timeline.onChange = () => draw(["tasks", "memory"]);
  byId("worker").addEventListener("change", () => draw(["memory"]));
  byId("search").addEventListener("input", () => draw(["queries"]));
  byId("query-list").addEventListener("change", ({ target }) => choose(Number(target.value)));
  byId("task-chart").addEventListener("keydown", pickByKey);
  onChoice = () => {
    const query = model.queries.get(model.chosen);
    if (query) timeline.reveal(query.began, query.ended ?? model.now);
    draw();
  };
  addEventListener("scroll", hideTooltip);
  document.addEventListener("visibilitychange", drawStale);

  let width = document.body.clientWidth;
  new ResizeObserver(() => {
    if (width !== document.body.clientWidth) requestAnimationFrame(timeline.onChange);
    width = document.body.clientWidth;
  }).observe(document.body);

  const watcher = new IntersectionObserver(
    (changes) => {
      for (const { target, isIntersecting } of changes) isIntersecting ? seen.add(target.id) : seen.delete(target.id);
      drawStale();
    },
    { rootMargin: "0px 0px -60px" },
  ); // a heading that peeps in does not count
  Object.keys(VIEWS).forEach((name) => watcher.observe(byId(name)));

  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const preferred = () => withStorage((storage) => storage.getItem(THEME)) ?? (prefersDark.matches ? "dark" : "light");
  prefersDark.addEventListener("change", () => setTheme(preferred() === "dark"));
  setTheme(preferred() === "dark");
}

listen();
const saved = byId("snapshot").textContent;
saved ? showSaved(saved) : follow();
