// The findings, and the line of totals that heads the page.

const MOST_HEADLINES = 4;

function stageLink(id) {
  const link = withProperties(element("a", `Stage ${id}`), { href: "#graph" });
  link.addEventListener("click", () => {
    byId("query").value = model.stages.get(id)?.query ?? "";
    byId("query").dispatchEvent(new Event("change"));
  });
  return link;
}

function showFindings() {
  const cards = model.findings.map(({ kind, headline, text, remedy, stages }) => {
    const card = element(
      "article.finding",
      element("h3", headline),
      element("p", text),
      element("p", element("b", "Remedy: "), remedy),
      stages.length > 0 && element("p", stages.map(stageLink)),
    );
    card.dataset.kind = kind;
    return card;
  });
  const none =
    "Nothing to report: no skew, leak, lack of memory, excess of persisted data, repeated spilling or unsplit operator.";
  setChildren(byId("finding-list"), ...(cards.length ? cards : [element("p.hint", none)]));
}

function showSummary() {
  const { attempts, peakBytes, spilledBytes, persistedBytes } = model.totals;
  const figure = (name, value) => element(".figure", element("span.hint", name), element("b", value));
  const headlines = model.findings.slice(0, MOST_HEADLINES).map(({ headline }) => headline);
  if (model.findings.length > MOST_HEADLINES) headlines.push(`${model.findings.length - MOST_HEADLINES} more`);
  const figures = [
    !model.isFinal && figure("Memory now", size(sum(model.workers.map(({ used }) => used)))),
    figure("Peak memory", `${size(peakBytes)} of ${size(model.limit)}`),
    figure("Spilled in all", size(spilledBytes)),
    persistedBytes > 0 && figure("Persisted", size(persistedBytes)),
    figure("Tasks", whole(attempts) + (model.running.length ? `, ${model.running.length} running` : "")),
  ];
  setChildren(
    byId("summary"),
    ...figures.filter(Boolean),
    element(
      ".headlines",
      headlines.map((text) => withProperties(clipped("a", text), { href: "#findings" })),
    ),
  );
}
