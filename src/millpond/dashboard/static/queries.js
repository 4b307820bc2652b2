// The list of queries. The one that is chosen here is marked in every other view.

const SHOWN_CHARACTERS = 160;
// Of a beginning that a query shares with its neighbour, these are kept at each end.
const SHARED_CHARACTERS = 40;

let onChoice = () => {};

function choose(number) {
  model.chosen = number;
  onChoice();
}

/** Short, but with the part in which it differs from the most similar of the others. */
function telling(text, others) {
  const shared = (other) => (other === text ? 0 : text.split("").findIndex((letter, at) => letter !== other[at]));
  const start = highest(others.map(shared)) - SHARED_CHARACTERS;
  const isCut = text.length > SHOWN_CHARACTERS && start > SHARED_CHARACTERS;
  const shown = isCut ? `${text.slice(0, SHARED_CHARACTERS)} … ${text.slice(start)}` : text;
  return shown.length > SHOWN_CHARACTERS ? `${shown.slice(0, SHOWN_CHARACTERS)}…` : shown;
}

/** An estimate that time has overtaken is not repeated. */
function timeLeft(end) {
  if (end === null) return "not known";
  return end > model.now ? `about ${duration(Math.ceil(end - model.now))}` : "longer than expected";
}

function queryState({ state, began, expectedEnd }) {
  if (state !== "running") return element(state === "failed" ? "span.alarm" : "span", state);
  if (!(expectedEnd > model.now)) return element("span", `running, ${expectedEnd ? "overdue" : "time left unknown"}`);
  const share = (model.now - began) / (expectedEnd - began);
  return element("span", `${Math.floor(100 * share)}%, ${timeLeft(expectedEnd)} left`, bar(["filled", share]));
}

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

function queryRow(query, neighbours) {
  const { number, place, began, ended, peakBytes } = query;
  query.short ??= telling(query.line, neighbours);
  const input = withProperties(element("input"), { type: "radio", name: "query", value: number });
  const name = element("span", `${number}: `, element("code", query.short), place && element("span.hint", ` ${place}`));
  return element(
    "label.query-row",
    withData(input, { key: `query ${number}` }),
    name,
    element("span", clock.format(1000 * (model.epoch + began))),
    element("span", duration((ended ?? model.now) - began)),
    queryState(query),
    element("span", peakBytes ? size(peakBytes) : "–"),
  );
}

function showQueries() {
  const all = [...model.queries.values()].sort((a, b) => b.number - a.number);
  for (const query of all) query.line ??= oneLine(query.text);
  if (all.length > 1 && !all[1].hasFollower) Object.assign(all[1], { hasFollower: true, short: undefined });
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const matches = ({ line, place, state, error }) => {
    const text = `${line} ${place} ${state} ${error}`.toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const beside = (at) => [all[at - 1], all[at + 1]].filter(Boolean).map(({ line }) => line);
  const rows = all.flatMap((query, at) => (matches(query) ? [queryRow(query, beside(at))] : []));
  setChildren(byId("query-list"), rows);
  for (const input of byId("query-list").querySelectorAll("input")) input.checked = input.value == model.chosen;
  const found = rows.length < all.length ? `${whole(rows.length)} of ${whole(all.length)} match.` : "";
  const note = model.chosen ? `Query ${model.chosen} is marked in every view.` : "Choose one to mark it in every view.";
  const text = all.length ? `${found} ${note}`.trim() : "No query has run yet.";
  if (byId("query-note").textContent !== text) byId("query-note").textContent = text;
  byId("no-query").setAttribute("aria-pressed", !model.chosen);
}
