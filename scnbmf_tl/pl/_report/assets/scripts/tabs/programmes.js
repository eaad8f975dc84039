// A non-negative fit: the list of its factors, and the cards that explore them.

const N_LISTED_MARKERS = 6;

function programmeRow(view, fit, number) {
  const factor = fit.factors[number];
  const grouping = chosenGrouping(view, fit);
  const mean = (group) => meanIn(fit, grouping, group, number) || 0;
  const top =
    grouping &&
    range(grouping.labels.length).reduce((best, group) =>
      mean(group) > mean(best) ? group : best,
    );
  return [
    link(String(number), () => goToFactor(view, number)),
    [factor.stability?.toFixed(2) ?? "not tested", ...factorFlags(factor).map(badge)],
    topGenes(factor, N_LISTED_MARKERS).join(", "),
    grouping ? `${grouping.labels[top]} (${percent(mean(top))})` : "",
    percent(factor.share),
  ];
}

function showProgrammesTab(view, { fit, matrix }) {
  view.watch(() => {
    const headings = [
      capital(fit.word),
      "Stability",
      "Best markers",
      "Highest mean share in",
      `Mean share in all ${UNITS}`,
    ];
    const rows = fit.factors.map((_, number) => programmeRow(view, fit, number));
    fillTable(view.part("programmes"), headings, rows, chosenFactor(view, fit));
  });
  showOverview(view, () => fit);
  showBiclusters(view, () => fit, matrix);
  showGroups(view, () => fit);
}
