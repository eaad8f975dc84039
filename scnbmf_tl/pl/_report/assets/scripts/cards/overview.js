// Every factor in every group of cells, averaged over all of the group's cells.

const WIDEST_DEVIATION = 3;

function overviewFigure(view, fit, grouping) {
  const scale = fit.signed
    ? {
        name: "Mean, in standard deviations",
        low: -WIDEST_DEVIATION,
        high: WIDEST_DEVIATION,
        stops: BLUE_RED,
      }
    : {
        name: `Mean share of a ${data.unit}'s total`,
        low: 0,
        high: 1,
        stops: BLUES,
        spell: percent,
      };
  function entry(number, group) {
    const value = meanIn(fit, grouping, group, number);
    if (Number.isNaN(value))
      return { value, text: "", tip: `No ${data.unit} of ${grouping.labels[group]} was fitted` };
    const tip =
      `${spellMean(fit, value)}, over ${count(grouping.sizes[group], data.unit)}\n` +
      `${capital(fit.word)} ${factorLabel(fit, number)}\n` +
      `${grouping.name}: ${grouping.labels[group]}`;
    const text = fit.signed ? signed(value) : (100 * value).toFixed(0);
    return { value, tip, text: Math.abs(value) < (fit.signed ? 0.5 : 0.005) ? "" : text };
  }
  const meaning = fit.signed
    ? `Each number is how far a group's mean lies above or below that of all ${UNITS}.`
    : `Each number is the percentage of a ${data.unit}'s total that a ${fit.word} accounts for, ` +
      `so a column adds up to 100.`;
  return {
    title: `${capital(plural(fit.word))} in each group of ${grouping.name}`,
    note: `${meaning} Each of the ${count(sum(grouping.sizes), data.unit)} counts equally.`,
    file: [fit.key, plural(fit.word), "by", grouping.name],
    plot: gridPlot({
      rows: factorLabels(fit),
      columns: grouping.labels,
      scale,
      entry,
      chosen: chosenFactor(view, fit),
      onPick: (number) => view.set({ factor: number }),
    }),
  };
}

function showOverview(view, currentFit) {
  view.watch(() => {
    const fit = currentFit();
    const grouping = choose(view, "grouping", groupingsOf(fit));
    view.part("overview-panel").hidden = !grouping;
    view.part("download-markers").onclick = () => saveMarkers(fit);
    if (!grouping) return;
    const figure = overviewFigure(view, fit, grouping);
    showFigure(view.part("overview"), figure);
    const means = (number) =>
      grouping.labels.map((_, group) => significant(meanIn(fit, grouping, group, number), 5));
    view.part("download-overview").onclick = () =>
      saveTable(figure.file, [
        [fit.word, ...grouping.labels],
        ...fit.factors.map((_, number) => [number, ...means(number)]),
      ]);
  });
  view.watch(() => {
    const fit = currentFit();
    showMap(view, fit, [...data.annotations, ...fit.clusters]);
  });
  showFinder(view, currentFit);
}
