// A negative binomial fit: which factor marks which cells, and each factor's genes.

const N_BARS = 15;

function factorColoring(fit, { steps, step, limit }) {
  const values = new Float32Array(data.cells.length).fill(NaN);
  data.mapped.forEach((cell, point) => fit.used[cell] && (values[cell] = steps[point] * step));
  return {
    name: "Standard deviations from the mean",
    values,
    low: -limit,
    high: limit,
    stops: BLUE_RED,
    spell: signed,
  };
}

function genesFigure(fit, number) {
  const { ranking, loadings } = fit.factors[number];
  const bars = Array.from(ranking, (gene, place) => ({
    name: data.genes[gene],
    value: loadings[place],
  }));
  const rising = bars.filter(({ value }) => value > 0).slice(0, N_BARS);
  const falling = bars
    .filter(({ value }) => value < 0)
    .slice(-N_BARS)
    .reverse();
  return {
    title: `The genes of factor ${number}`,
    note:
      "The genes on the left are high where the factor is high, and those on the right are " +
      "low there. The best markers come first, and a bar is the gene's loading.",
    file: [fit.key, `factor${number}`, "genes"],
    plot: barsPlot([
      { heading: "Rise with the factor", color: RED, bars: rising },
      { heading: "Fall with it", color: BLUE, bars: falling },
    ]),
  };
}

function showCountsTab(view, fit) {
  showOverview(view, () => fit);
  view.watch(() => {
    const number = menu(view, "factor", factorLabels(fit));
    showFactorMap(view, fit, number, factorColoring(fit, fit.factors[number]));
    showFigure(view.part("genes"), genesFigure(fit, number));
  });
  showGroups(view, () => fit);
}
