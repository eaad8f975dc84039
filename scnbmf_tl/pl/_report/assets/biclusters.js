// One factor at a time: its sorted heatmap, its thresholds and its members.

const SIDES = ["genes", "samples"];
const DEFAULT_PERCENT = 50;
const FEWEST_ROWS = 40;
const MOST_ROWS = 800;
const Z_LIMIT = 2;

/** Look up the values that the page holds. It holds all of a small table and part of a large one. */
function openMatrix({ genes, samples, values }) {
  const places = (items) => new Map(Array.from(items, (item, place) => [item, place]));
  const held = { genes: places(genes), samples: places(samples) };
  const row = (place) => values.subarray(place * samples.length, (place + 1) * samples.length);
  const moments = Array.from(genes, (_, place) => {
    const mean = row(place).reduce((sum, value) => sum + value, 0) / samples.length;
    const squares = row(place).reduce((sum, value) => sum + (value - mean) ** 2, 0);
    return { mean, deviation: Math.sqrt(squares / (samples.length - 1)) || 1 };
  });
  const value = (gene, sample) =>
    values[held.genes.get(gene) * samples.length + held.samples.get(sample)];
  const zScore = (gene, sample) => {
    const { mean, deviation } = moments[held.genes.get(gene)];
    return (value(gene, sample) - mean) / deviation;
  };
  return { held, value, zScore };
}

/** Split items, by falling weight, at a threshold. With none, the stored bicluster decides. */
function split(side, percent) {
  side.order ??= range(side.levels.length).sort((a, b) => side.levels[b] - side.levels[a]);
  const isMember = (item) => (percent === null ? side.stored[item] : reaches(side, item, percent));
  return {
    members: side.order.filter(isMember),
    others: side.order.filter((item) => !isMember(item)),
  };
}

function drawBicluster(part, matrix, chosen, tracks) {
  const [genes, samples] = SIDES.map((name) => {
    const isHeld = (item) => matrix.held[name].has(item);
    const members = chosen[name].members.filter(isHeld);
    return { members, sorted: members.concat(chosen[name].others.filter(isHeld)) };
  });
  const nRows = Math.min(Math.max(2 * genes.members.length, FEWEST_ROWS), MOST_ROWS);
  const [rows, columns] = [genes.sorted.slice(0, nRows), samples.sorted];
  const outline = { rows: Math.min(genes.members.length, nRows), columns: samples.members.length };
  const scale = colorScale(BLUE_RED);
  drawHeatmap(part("heatmap"), {
    rowNames: rows.map((gene) => data.genes[gene]),
    samples: columns,
    tracks,
    height: 420,
    outline,
    color: (row, column) => scale(0.5 + matrix.zScore(rows[row], columns[column]) / (2 * Z_LIMIT)),
    describe: (row, column) =>
      `${data.genes[rows[row]]} = ${brief(matrix.value(rows[row], columns[column]))}`,
  });
  const scaleKey = scaleLegend("z-score", `−${Z_LIMIT}`, `${Z_LIMIT}`, BLUE_RED);
  part("heatmap-legend").replaceChildren(scaleKey, ...tracks.map(legend));
  const which =
    columns.length === data.samples.length
      ? `all ${count(columns.length, "sample")}`
      : `a subsample of ${count(columns.length, "sample")} out of ` +
        `${data.samples.length.toLocaleString("en")} (each factor's highest, and evenly spaced others)`;
  part("heatmap-caption").textContent =
    `${count(rows.length, "top gene")} in ${which}, members first and then by falling weight. ` +
    `The frame holds ${outline.rows} of the bicluster's ${count(chosen.genes.members.length, "gene")} ` +
    `and ${outline.columns} of its ${count(chosen.samples.members.length, "sample")}.`;
}

function offerDownloads(part, fileName, factor, matrix, chosen) {
  const memberRows = (name) =>
    chosen[name].members.map((item) => {
      const share = shareOfLargest(factor[name], item);
      const weight = Number((share * factor[name].largest).toPrecision(4));
      return [name.slice(0, -1), data[name][item], weight, share];
    });
  part("download-bicluster").onclick = () =>
    download(`${fileName}.csv`, [
      ["kind", "name", "weight", "share_of_largest"],
      ...SIDES.flatMap(memberRows),
    ]);

  const isWhole = SIDES.every((name) => chosen[name].members.every((x) => matrix?.held[name].has(x)));
  const samples = chosen.samples.members;
  const valuesOf = (gene) => samples.map((x) => Number(matrix.value(gene, x).toPrecision(7)));
  part("download-values").disabled = !isWhole;
  part("values-note").textContent = isWhole
    ? ""
    : "The lists are complete, but this file doesn't hold all their values: take those from the data.";
  part("download-values").onclick = () =>
    download(`${fileName}_values.csv`, [
      ["gene", ...samples.map((sample) => data.samples[sample])],
      ...chosen.genes.members.map((gene) => [data.genes[gene], ...valuesOf(gene)]),
    ]);
}

/** Return the function that shows a fit in a section's explorer. */
function explorer(part, packedMatrix) {
  const matrix = packedMatrix.missing ? null : openMatrix(packedMatrix);
  part("heatmap").hidden = !matrix;
  part("heatmap-caption").textContent = packedMatrix.missing ?? "";

  function showFactor(fit, number, clusters) {
    const factor = fit.factors[number];
    const starting = (name) => (factor[name].stored ? null : DEFAULT_PERCENT);
    const chosen = {};

    function choose(name, percent) {
      const side = factor[name];
      side.percent = percent; // kept for when the reader comes back to this factor
      const { members } = (chosen[name] = split(side, percent));
      const line = (item) => `${shareOfLargest(side, item).toFixed(2)}  ${data[name][item]}`;
      const heading = count(members.length, name.slice(0, -1));
      part(`${name}-list`).replaceChildren(nameList([heading], members.map(line)));
      part(`${name}-value`).value = percent === null ? "stored" : (percent / 100).toFixed(2);
      part(`${name}-threshold`).value = percent ?? DEFAULT_PERCENT;
    }
    function update(percents) {
      for (const [name, percent] of percents) choose(name, percent);
      if (matrix) drawBicluster(part, matrix, chosen, [...data.annotations, clusters]);
      offerDownloads(part, `${fit.key}_factor${number}`, factor, matrix, chosen);
    }

    for (const name of SIDES) {
      part(`${name}-threshold`).oninput = ({ target }) => update([[name, target.valueAsNumber]]);
    }
    part("reset").onclick = () => update(SIDES.map((name) => [name, starting(name)]));
    part("markers").textContent =
      `Factor ${number} accounts for ${(100 * factor.share).toFixed(1)}% of the total. ` +
      (factor.stability === null ? "" : `Its stability is ${factor.stability.toFixed(2)}. `) +
      `Its markers: ${factor.markers.join(", ")}.`;
    update(SIDES.map((name) => [name, factor[name].percent ?? starting(name)]));
  }

  return (fit, clusters) => {
    const labels = fit.factors.map((_, number) => `${number}`);
    picker(part("factors"), labels, (number) => showFactor(fit, number, clusters))(0);
  };
}

function showFactors(part, { fit, matrix }) {
  explorer(part, matrix)(fit, fit.clusters);
  showGroups(part, fit.key, fit.clusters);
}
