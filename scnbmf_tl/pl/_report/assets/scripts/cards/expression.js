// The heatmap of a bicluster, from the values that the page holds.

const MOST_NAMED_GENES = 60;
const UNNAMED_HEIGHT = 560;
const Z_LIMIT = 2;

/** Open the whole table if it was small, or else a factor's own block. */
function openBlock(matrix, fit, number) {
  const block = matrix.whole ?? matrix.blocks?.[fit.key][number];
  if (!block) return null;
  const [genes, cells] = [positionsOf(block.genes), positionsOf(block.cells)];
  const value = (gene, cell) => block.values[genes.get(gene) * cells.size + cells.get(cell)];
  return { genes, cells, value, depths: block.depths };
}

/** Take items for as long as the page holds them. */
function whileHeld(items, held) {
  const end = items.findIndex((item) => !held.has(item));
  return end < 0 ? items : items.slice(0, end);
}

/**
 * Keep a fair subsample of some cells, in their order. The page also holds cells because they are
 * strong in the factor, and showing every held one would favour those.
 */
function fairSubsample(cells, held) {
  const fair = new Set(whileHeld(spreadOut(cells), held));
  return cells.filter((cell) => fair.has(cell));
}

function zScores(values) {
  const mean = sum(values) / values.length;
  const deviation = Math.sqrt(
    sum(values.map((value) => (value - mean) ** 2)) / (values.length - 1),
  );
  return values.map((value) => (value - mean) / (deviation || 1));
}

/** Return the function that gives a value as it is coloured: counts without the cell's depth. */
function comparable({ value, cells, depths }) {
  if (!depths || data.unit !== "cell") return value;
  const typical = median(depths);
  return (gene, cell) =>
    Math.log1p((value(gene, cell) * typical) / (depths[cells.get(cell)] || typical));
}

function describeSubsample(shown, all, noun) {
  return shown.length < all.length
    ? `an even subsample of ${whole(shown.length)} of the ${count(all.length, noun)}`
    : `all ${count(all.length, noun)}`;
}

/** Return the figure's `plot` and `note`, or only a note if there is nothing to draw. */
function expressionFigure(fit, number, block, chosen, showsAll) {
  const isMember = new Set(chosen.cells.members);
  const others = cellsByShare(fit, fit.factors[number]).filter((cell) => !isMember.has(cell));
  const [inside, outside] = [chosen.cells.members, others].map((cells) =>
    fairSubsample(cells, block.cells),
  );
  const cells = [...inside, ...outside];
  const genes = chosen.genes.members
    .filter((gene) => block.genes.has(gene))
    .slice(0, showsAll ? Infinity : MOST_NAMED_GENES);
  if (!genes.length || !cells.length)
    return { note: "There is nothing to draw. Choose another rule." };

  const scaled = comparable(block);
  const rows = genes.map((gene) => zScores(cells.map((cell) => scaled(gene, cell))));
  const plot = heatmapPlot({
    rows: genes.map((gene) => data.genes[gene]),
    cells,
    tracks: [...data.annotations, ...fit.clusters],
    scale: { name: "z-score", low: -Z_LIMIT, high: Z_LIMIT, stops: BLUE_RED },
    value: (row, column) => rows[row][column],
    tip: (row, column) =>
      `${data.genes[genes[row]]} = ${significant(block.value(genes[row], cells[column]), 5)}`,
    parts: [
      { name: "In the bicluster", size: inside.length },
      { name: "Others", size: outside.length },
    ],
    height:
      genes.length > MOST_NAMED_GENES ? UNNAMED_HEIGHT : Math.max(genes.length * NAMED_ROW, 60),
  });
  const { genes: ofGenes, cells: ofCells } = chosen;
  const some = genes.length < ofGenes.members.length ? `${whole(genes.length)} of the` : "all";
  const scaling =
    scaled === block.value ? "Each" : "Counts are divided by depth and logged, and each";
  const note = [
    `Rows: ${some} ${count(ofGenes.members.length, "gene")} (by ${ofGenes.words}),`,
    `best marker first. Columns: ${describeSubsample(inside, ofCells.members, data.unit)}`,
    `(by ${ofCells.words}), then ${describeSubsample(outside, others, "other")}, by falling share.`,
    `${scaling} gene is scaled over these columns.`,
  ].join(" ");
  return { plot, note };
}
