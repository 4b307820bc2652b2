// The findings, and the line of totals that heads the page.

const MOST_HEADLINES = 4;

/** It chooses the query as it leads to the view. */
function queryLink(text, view, query) {
  const link = withData(withProperties(element("a", text), { href: `#${view}` }), { key: `link ${view} ${text}` });
  link.addEventListener("click", () => choose(query));
  return link;
}

const stageLink = (id) => queryLink(`Stage ${id}`, "graph", model.stages.get(id)?.query ?? 0);

function showFindings() {
  const cards = model.findings.map(({ kind, headline, text, remedy, stages, query }) => {
    const owners = [query, ...stages.map((id) => model.stages.get(id)?.query)];
    const card = element(
      model.chosen && owners.includes(model.chosen) ? "article.finding.chosen" : "article.finding",
      element("h3", headline),
      element("p", text),
      element("p", element("b", "Remedy: "), remedy),
      stages.length > 0 && element("p", stages.map(stageLink)),
    );
    card.dataset.kind = kind;
    return card;
  });
  const none =
    "Nothing to report: no failure, skew, leak, lack of memory, excess of persisted data, repeated spilling " +
    "or unsplit operator.";
  setChildren(byId("finding-list"), ...(cards.length ? cards : [element("p.hint", none)]));
}

function announcement({ headline, query }) {
  const parts = [queryLink(headline, "findings", query), clipped("code", oneLine(textOf(query)))];
  return withProperties(element(".failure", parts), { role: "alert" });
}

function showSummary() {
  const { attempts, outcomes, peakBytes, spilledBytes, persistedBytes } = model.totals;
  const figure = (name, value) => element(".figure", element("span.hint", name), element("b", value));
  const failure = model.findings.findLast(({ kind }) => kind === "failure");
  const others = model.findings.filter((finding) => finding !== failure);
  const headlines = others.slice(0, MOST_HEADLINES).map(({ headline }) => headline);
  if (others.length > MOST_HEADLINES) headlines.push(`${others.length - MOST_HEADLINES} more`);
  const done = outcomes.done ?? 0;
  const figures = [
    !model.isFinal && figure("Memory now", size(sum(model.workers.map(({ used }) => used)))),
    figure("Peak memory", `${size(peakBytes)} of ${size(model.limit)}`),
    figure("Spilled in all", size(spilledBytes)),
    persistedBytes > 0 && figure("Persisted", size(persistedBytes)),
    figure("Tasks", whole(done) + (model.running.length ? `, ${model.running.length} running` : "")),
    attempts > done && figure("Unfinished attempts", whole(attempts - done)),
  ];
  setChildren(
    byId("summary"),
    failure ? announcement(failure) : [],
    ...figures.filter(Boolean),
    element(
      ".headlines",
      headlines.map((text) => withProperties(clipped("a", text), { href: "#findings" })),
    ),
  );
}
