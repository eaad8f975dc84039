// One factor of a non-negative fit: its genes, its cells, their heatmap and their downloads.

const N_NAMED_MARKERS = 10;
const N_NAMED_GROUPS = 3;

function describeMarkers(factor, members) {
  const [top, isMember] = [Array.from(factor.ranking.slice(0, N_NAMED_MARKERS)), new Set(members)];
  if (!top.length) return "It has no genes.";
  const names = (genes) => listed(genes.map((gene) => data.genes[gene]));
  const outside = top.filter((gene) => !isMember.has(gene));
  const leftOut = outside.length === top.length ? "all of them" : names(outside);
  return (
    `Its best markers are ${names(top)}.` +
    (outside.length ? ` The selection of genes below leaves out ${leftOut}.` : "")
  );
}

function describeMakeUp(grouping, members) {
  if (!members.length || !grouping) return "";
  const sizes = grouping.labels.map(() => 0);
  for (const cell of members) if (grouping.codes[cell] >= 0) sizes[grouping.codes[cell]]++;
  const main = range(sizes.length)
    .filter((group) => sizes[group])
    .sort((a, b) => sizes[b] - sizes[a]);
  const parts = main
    .slice(0, N_NAMED_GROUPS)
    .map((group) => `${percent(sizes[group] / members.length)} ${grouping.labels[group]}`);
  const selection = `the selection of ${count(members.length, data.unit)}`;
  return parts.length ? `By ${grouping.name}, ${selection} is ${listed(parts)}.` : "";
}

function showMembers(view, fit, factor, { genes, cells }) {
  const [ranks, shares] = [positionsOf(factor.ranking), cellShares(fit, factor)];
  const geneLine = (gene) => `${String(ranks.get(gene) + 1).padStart(4)}  ${data.genes[gene]}`;
  const cellLine = (cell) => `${percent(shares[cell]).padStart(4)}  ${data.cells[cell]}`;
  const list = (members, noun, order, line) =>
    nameList([`${count(members.length, noun)}, by ${order}`], members.map(line));
  view.part("genes-list").replaceChildren(list(genes.members, "gene", "marker rank", geneLine));
  view.part("cells-list").replaceChildren(list(cells.members, data.unit, "share", cellLine));
}

function offerBicluster(view, fit, factor, block, { genes, cells }, file) {
  const weight = (side, item) => significant(weightOf(side, item), 4);
  view.part("download-genes").onclick = () => {
    const ranks = positionsOf(factor.ranking);
    const row = (gene) => [
      ...geneEntries(gene),
      ranks.get(gene) + 1,
      weight(factor.genes, gene),
      genes.words,
    ];
    saveTable(
      [...file, "genes", genes.tag],
      [[...geneHeadings(), "marker_rank", "weight", "chosen_by"], ...genes.members.map(row)],
    );
  };
  view.part("download-members").onclick = () => {
    const [shares, columns] = [cellShares(fit, factor), [...fit.clusters, ...data.annotations]];
    const headings = [
      data.unit,
      "share",
      "weight",
      "chosen_by",
      ...columns.map(({ name }) => name),
    ];
    const annotations = (cell) => columns.map((coloring) => valueIn(coloring, cell));
    const row = (cell) => [
      data.cells[cell],
      significant(shares[cell], 3),
      weight(factor.cells, cell),
      cells.words,
      ...annotations(cell),
    ];
    saveTable([...file, UNITS, cells.tag], [headings, ...cells.members.map(row)]);
  };

  const isWhole =
    Boolean(block) &&
    genes.members.every((gene) => block.genes.has(gene)) &&
    cells.members.every((cell) => block.cells.has(cell));
  view.part("download-values").disabled = !isWhole;
  view.part("values-note").hidden = isWhole;
  view.part("download-values").onclick = () => {
    const row = (gene) => [
      ...geneEntries(gene),
      ...cells.members.map((cell) => significant(block.value(gene, cell), 7)),
    ];
    const headings = [...geneHeadings(), ...cells.members.map((cell) => data.cells[cell])];
    saveTable(
      [...file, "values", "genes", genes.tag, UNITS, cells.tag],
      [headings, ...genes.members.map(row)],
    );
  };
}

function showBiclusters(view, currentFit, matrix) {
  view.watch(() => {
    const fit = currentFit();
    const number = menu(view, "factor", factorLabels(fit));
    const [factor, block] = [fit.factors[number], openBlock(matrix, fit, number)];
    const chosen = {
      genes: select(view, fit, number, "genes"),
      cells: select(view, fit, number, "cells"),
    };
    const file = [fit.key, fit.word + number];
    view.part("about").textContent = [
      describeMarkers(factor, chosen.genes.members),
      describeMakeUp(chosenGrouping(view, fit), chosen.cells.members),
    ].join(" ");
    view.part("reset").onclick = () => resetSelection(view, fit, number);
    showMembers(view, fit, factor, chosen);
    offerBicluster(view, fit, factor, block, chosen, file);

    const showsAll = menu(view, "heatmap-rows", [
      `The first ${MOST_NAMED_GENES} genes, with names`,
      "As many genes as possible",
    ]);
    const { plot, note } = block
      ? expressionFigure(fit, number, block, chosen, showsAll)
      : { note: matrix.missing };
    view.part("heatmap-rows").parentElement.hidden =
      !plot || chosen.genes.members.length <= MOST_NAMED_GENES;
    view.part("heatmap").hidden = !plot;
    view.part("no-heatmap").textContent = plot ? "" : note;
    const title = `${capital(fit.word)} ${factorLabel(fit, number)}`;
    if (plot)
      showFigure(view.part("heatmap"), {
        title,
        note,
        plot,
        file: [...file, "genes", chosen.genes.tag, UNITS, chosen.cells.tag],
      });
  });
  view.watch(() => {
    const fit = currentFit();
    const number = chosenFactor(view, fit);
    const values = cellShares(fit, fit.factors[number]);
    const coloring = {
      name: `Share of the ${data.unit}'s total`,
      values,
      low: 0,
      high: largest(values),
      stops: REDS,
      spell: percent,
    };
    showFactorMap(view, fit, number, coloring);
  });
}
