// A survey of ranks: the cophenetic curve, and each rank's consensus map and members.

const CURVE = { left: 56, right: 420, top: 30, bottom: 226 };
const CURVES = [
  { measure: "baseline_cophenetic", label: "permuted", color: "#8c8c8c", dashes: "5 4" },
  { measure: "cophenetic", label: "data", color: "#08519c", dashes: "" },
];

function drawCurve(svg, summary, chosen, pickRank) {
  const add = (tag, attributes, text = "") => {
    const shape = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
    shape.textContent = text;
    return shape;
  };
  const { left, right, top, bottom } = CURVE;
  const values = summary.flatMap((row) => CURVES.map(({ measure }) => row[measure] ?? 1));
  const step = [0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5].find((x) => 1 - 4 * x <= Math.min(...values));
  const [first, last] = [summary[0].rank - 0.5, summary.at(-1).rank + 0.5];
  const x = (rank) => left + ((right - left) * (rank - first)) / (last - first);
  const y = (value) => top + ((bottom - top) * (1 - value)) / (4 * step);

  svg.replaceChildren();
  add("rect", { x: x(chosen) - 12, y: top - 8, width: 24, height: bottom - top + 8, fill: "#e8f0f9" });
  for (const tick of range(5).map((index) => 1 - index * step)) {
    add("line", { x1: left, x2: right, y1: y(tick), y2: y(tick), stroke: "#d9dfe6" });
    add("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, brief(tick));
  }
  add("text", { x: left, y: 12, "font-weight": 600 }, "Cophenetic coefficient");
  add("text", { x: (left + right) / 2, y: bottom + 38, "text-anchor": "middle" }, "Rank");
  for (const { rank } of summary) add("text", { x: x(rank), y: bottom + 18, "text-anchor": "middle" }, rank);
  CURVES.forEach(({ measure, label, color, dashes }, index) => {
    const rows = summary.filter((row) => row[measure] !== null);
    if (!rows.length) return;
    const line = { fill: "none", stroke: color, "stroke-width": 2, "stroke-dasharray": dashes };
    add("polyline", { ...line, points: rows.map((row) => [x(row.rank), y(row[measure])]).join(" ") });
    for (const { rank, [measure]: value } of rows) {
      const dot = add("circle", { cx: x(rank), cy: y(value), r: 5, fill: color, "data-rank": rank });
      dot.onclick = () => pickRank(rank);
    }
    const keyLeft = right - 84 - 70 * index;
    add("line", { ...line, x1: keyLeft, x2: keyLeft + 20, y1: 8, y2: 8 });
    add("text", { x: keyLeft + 25, y: 12 }, label);
  });
}

function drawMap(part, { rank, order, mapped, percents, clusters }) {
  const scale = colorScale(BLUES);
  const tracks = [...data.annotations, clusters];
  const percent = (row, column) => percents[row * mapped.length + column];
  const rowNames = Array.from(mapped, (sample) => data.samples[sample]);
  drawHeatmap(part("map"), {
    rowNames,
    samples: mapped,
    tracks,
    height: WIDTH - LABEL_WIDTH - 2,
    color: (row, column) => scale(percent(row, column) / 100),
    describe: (row, column) => `Together in ${percent(row, column)}% of runs: ${rowNames[row]} and`,
  });
  const scaleKey = scaleLegend("runs together", "0%", "100%", BLUES);
  part("map-legend").replaceChildren(scaleKey, ...tracks.map(legend));
  const which = mapped.length < order.length ? `an evenly spaced subsample of ${mapped.length} of the` : "all";
  part("map-caption").textContent =
    `Rank ${rank}: ${which} ${count(order.length, "sample")}, in average-linkage order. ` +
    "Sharp blocks are stable classes.";
}

function showSurvey(part, { key, summary, suggested, ranks, matrix }) {
  const showFit = explorer(part, matrix);
  const position = (rank) => ranks.findIndex((each) => each.rank === rank);
  const labels = ranks.map(({ rank }) => (rank === suggested ? `${rank} (suggested)` : `${rank}`));
  const pick = picker(part("ranks"), labels, (index) => {
    const chosen = ranks[index];
    drawMap(part, chosen);
    drawCurve(part("curve"), summary, chosen.rank, (rank) => position(rank) >= 0 && pick(position(rank)));
    for (const row of part("summary").rows) {
      row.classList.toggle("chosen", row.dataset.rank === `${chosen.rank}`);
    }
    part("groups-heading").textContent = `Clusters at rank ${chosen.rank}`;
    showGroups(part, `${key}_k${chosen.rank}`, chosen.clusters, chosen);
    showFit(chosen.fit, chosen.clusters);
  });
  pick(Math.max(position(suggested), 0));
}
