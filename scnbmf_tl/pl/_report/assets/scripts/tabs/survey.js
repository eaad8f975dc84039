// A survey of ranks: how well the runs agree at each, and each rank's classes and factors.

const CURVE_HEIGHT = 230;
const CURVES = [
  { measure: "cophenetic", label: "These data", color: BLUE },
  { measure: "baseline_cophenetic", label: "Shuffled data", color: "#8c8c8c" },
];

function curveFigure(key, summary, chosen, pickRank) {
  const ranks = summary.map(({ rank }) => rank);
  const curves = CURVES.map((curve) => ({
    ...curve,
    rows: summary.filter((row) => row[curve.measure] !== null),
  }));
  const drawn = curves.filter(({ rows }) => rows.length);
  const lowest = smallest([
    0.98,
    ...drawn.flatMap(({ rows, measure }) => rows.map((row) => row[measure])),
  ]);

  function draw(pen, width) {
    const band = pen.group("chosen");
    const across = {
      name: "Number of classes (rank)",
      low: ranks[0] - 0.5,
      high: ranks.at(-1) + 0.5,
      ticks: ranks,
    };
    const up = {
      name: "Agreement (cophenetic coefficient)",
      low: lowest - 0.1 * (1 - lowest),
      high: 1,
    };
    const { x, y } = drawAxes(pen, width, CURVE_HEIGHT, across, up);
    band.rect(x(chosen) - 12, 0, 24, y(up.low), "#e8f0f9");
    for (const { rows, measure, color } of drawn.reverse()) {
      const points = rows.map((row) => [x(row.rank), y(row[measure])]);
      pen.add("polyline", {
        points: points.join(" "),
        fill: "none",
        stroke: color,
        "stroke-width": 2,
      });
      for (const [cx, cy] of points) pen.add("circle", { cx, cy, r: 4.5, fill: color });
    }
    const rowAt = (at) =>
      summary.reduce((best, row) =>
        Math.abs(x(row.rank) - at) < Math.abs(x(best.rank) - at) ? row : best,
      );
    return {
      height: CURVE_HEIGHT,
      describe: (at) =>
        `${rowAt(at).rank} classes: ${rowAt(at).cophenetic?.toFixed(3) ?? "none"}\n` +
        rowAt(at).verdict,
      pick: (at) => pickRank(rowAt(at).rank),
    };
  }
  const keys = [
    {
      name: "Runs on",
      labels: drawn.map(({ label }) => label),
      colors: drawn.map(({ color }) => color),
    },
  ];
  return { title: "How well the runs agree", file: [key, "agreement"], plot: { draw, keys } };
}

function consensusFigure({ rank, mapped, percents, fit }) {
  const together = (row, column) => percents[row * mapped.length + column] / 100;
  const rows = Array.from(mapped, (cell) => data.cells[cell]);
  const all = { length: sum(fit.used) };
  return {
    title: `Which ${UNITS} go together, in ${rank} classes`,
    note:
      `${capital(describeSubsample(mapped, all, data.unit))}, ` +
      `with similar ones side by side. Sharp, dark blocks are stable classes.`,
    file: [fit.key, "consensus"],
    plot: heatmapPlot({
      rows,
      cells: mapped,
      tracks: [...data.annotations, ...fit.clusters],
      scale: { name: "Runs in the same class", low: 0, high: 1, stops: BLUES, spell: percent },
      value: together,
      tip: (row, column) =>
        `Together in ${percent(together(row, column))} of runs: ${rows[row]} and`,
    }),
  };
}

function showSurveyTab(view, { key, summary, suggested, ranks, matrix }) {
  const position = (rank) => ranks.findIndex((each) => each.rank === rank);
  const fallback = Math.max(position(suggested), 0);
  const currentFit = () => ranks[view.get("rank", ranks.length - 1, fallback)].fit;
  const pickRank = (rank) => position(rank) >= 0 && view.set({ rank: position(rank) });

  view.watch(() => {
    const labels = ranks.map(({ rank }) =>
      rank === suggested ? `${rank} (suggested)` : `${rank}`,
    );
    const chosen = ranks[menu(view, "rank", labels, { fallback })];
    showFigure(view.part("consensus"), consensusFigure(chosen));
    showFigure(view.part("curve"), curveFigure(key, summary, chosen.rank, pickRank));
    const rows = summary.map((row) => [
      link(String(row.rank), () => pickRank(row.rank)),
      ...CURVES.map(({ measure }) => row[measure]?.toFixed(3) ?? "–"),
      row.verdict,
    ]);
    const headings = ["Classes", "Agreement", "If shuffled", "Verdict"];
    fillTable(
      view.part("summary"),
      headings,
      rows,
      summary.findIndex(({ rank }) => rank === chosen.rank),
    );
  });
  view.part("download-summary").onclick = () =>
    saveTable([key, "ranks"], [Object.keys(summary[0]), ...summary.map(Object.values)]);
  showGroups(view, currentFit);
  showOverview(view, currentFit);
  showBiclusters(view, currentFit, matrix);
}
