// The graph of each query's stages. Rows flow from left to right.

const MOST_GRAPHS = 10;
// In all graphs together, and in one.
const SHARED_NODES = 30;
const MOST_NODES = 120;
const LAYER_GAP = 44;

const sourcesOf = (stage) => (stage.retryOf === null ? stage.inputs : [...stage.inputs, stage.retryOf]);

/** Each stage stands one layer after the last that it follows. Those of other queries are persisted frames. */
function layered(stages) {
  const persisted = stages.flatMap(sourcesOf).map((id) => model.stages.get(id));
  const foreign = new Set(persisted.filter((stage) => stage && stage.query !== stages[0].query));
  const depths = new Map([...foreign].map((stage) => [stage.id, 0]));
  const own = new Map(stages.map((stage) => [stage.id, stage]));
  const depthOf = (id) => {
    if (own.has(id) && !depths.has(id)) {
      depths.set(id, 0); // a stage may come to read one that began after it
      depths.set(id, highest(sourcesOf(own.get(id)).map((source) => depthOf(source) + 1)));
    }
    return depths.get(id) ?? -1;
  };
  const layers = [];
  for (const stage of [...foreign, ...stages]) (layers[depthOf(stage.id)] ??= []).push(stage);
  return layers.filter(Boolean);
}

function memoryCompared(stage) {
  const span = Math.max(
    model.capacity + model.executorBytes,
    stage.peakBytes,
    stage.predictedBytes + model.executorBytes,
  );
  const predicted = bar(["faint", model.executorBytes / span], ["striped", stage.predictedBytes / span]);
  return element(
    ".compared",
    [element("span", "Predicted"), predicted, element("span", size(stage.predictedBytes + model.executorBytes))],
    [element("span", "Actual"), bar(["filled", stage.peakBytes / span])],
    element("span", stage.peakBytes ? size(stage.peakBytes) : "–"),
  );
}

function stageNode(stage, query) {
  const why = stage.pieces > 1 ? `${whole(stage.pieces)} pieces` : "One piece";
  const node = element(
    `.node.${stage.state}${stage.query === query ? "" : ".elsewhere"}`,
    element("h3", swatch(fills.operator(stage.operator)), `${stage.id}: ${stage.title}`),
    element(
      "p.hint",
      `${stage.state}, ${piecesDone(stage)}${stage.query === query ? "" : `, in query ${stage.query}`}`,
    ),
    memoryCompared(stage),
    stage.reason && element("p", `${why}: ${stage.reason}.`),
    stage.unsplit.map(([name, reason]) => element("p.alarm", `${name} ran unsplit: ${reason}.`)),
    stage.spilledBytes > 0 && element("p", markSwatch("spilled"), `Spilled ${size(stage.spilledBytes)}.`),
    stage.split > 0 && element("p", markSwatch("split"), `${counted(stage.split, "piece")} ran out of memory.`),
    stage.output && element("p.hint", `Output: ${stage.output}.`),
  );
  node.dataset.stage = stage.id;
  return node;
}

function svgElement(tag, attributes = {}) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

const bend = (x1, y1, x2, y2) => `C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;

/** Only once the nodes are on the page, since their heights depend on their text. */
function edgesIn(box, stages) {
  const nodes = new Map([...box.querySelectorAll(".node")].map((node) => [Number(node.dataset.stage), node]));
  const edges = svgElement("svg", { "aria-hidden": true });
  for (const stage of stages) {
    for (const source of new Set(sourcesOf(stage))) {
      const [from, to] = [nodes.get(source), nodes.get(stage.id)];
      if (!from) continue;
      const isRetry = source === stage.retryOf;
      const drop = isRetry ? 44 : 18;
      const [x1, y1] = [from.offsetLeft + from.offsetWidth, from.offsetTop + drop];
      const [x2, y2] = [to.offsetLeft, to.offsetTop + drop];
      // An edge that skips a layer goes over the top, where no node can hide it.
      const detour = x2 - x1 > 2 * LAYER_GAP ? `${bend(x1, y1, x1 + 20, 3)}H${x2 - 30}` : "";
      const route = detour ? detour + bend(x2 - 30, 3, x2 - 8, y2) : bend(x1, y1, x2 - 8, y2);
      const kind = isRetry ? "edge retry" : "edge";
      edges.append(
        svgElement("path", { class: kind, d: `M${x1} ${y1}${route}h8` }),
        svgElement("path", { class: `${kind} head`, d: `M${x2 - 7} ${y2 - 4}l6 4l-6 4` }),
      );
    }
  }
  return edges;
}

function showGraph() {
  const container = byId("graphs");
  const scrolled = new Map(
    [...container.querySelectorAll(".drawing")].map((old) => [old.dataset.query, [old.scrollLeft, old.scrollTop]]),
  );
  const chosen = stagesByQuery();
  let room = SHARED_NODES;
  const fitting = chosen.slice(0, MOST_GRAPHS).filter(([, all], index) => (room -= all.length) >= 0 || !index);
  const graphs = fitting.map(([query, all]) => {
    const stages = all.slice(-MOST_NODES);
    const box = element(
      ".nodes",
      layered(stages).map((layer) =>
        element(
          ".layer",
          layer.map((s) => stageNode(s, query)),
        ),
      ),
    );
    const drawing = element(".drawing", box);
    withData(withProperties(drawing, { tabIndex: 0 }), { query, key: `graph ${query}` });
    const cut = all.length > stages.length ? ` (its last ${stages.length} of ${all.length} stages)` : "";
    const caption = clipped("code", `Query ${query}${cut}: ${oneLine(textOf(query)).slice(0, 300)}`);
    const figure = element(".query", caption, drawing);
    return { stages, box, drawing, figure };
  });
  const more = chosen.length > graphs.length ? "Choose an earlier query to see its graph." : "";
  setChildren(
    container,
    ...graphs.map(({ figure }) => figure),
    element("p.hint", graphs.length ? more : noStages()),
  );
  // Everything is measured before anything is added, so that the page is laid out once.
  const drawn = graphs.filter(({ box }) => box.isConnected);
  const edges = drawn.map(({ box, stages }) => edgesIn(box, stages));
  for (const { drawing } of drawn) drawing.scrollTo(...(scrolled.get(drawing.dataset.query) ?? [0, 0]));
  drawn.forEach(({ box }, index) => box.prepend(edges[index]));
  byId("graph-note").textContent =
    `Memory is that of the largest piece, with ${size(model.executorBytes)} predicted for the executor itself. ` +
    "A dashed arrow leads from running out of memory to the next try.";
}
