// What any fit's cards share: naming and choosing a factor, and the maps.

const N_LABEL_GENES = 3;

const topGenes = (factor, number) =>
  Array.from(factor.ranking.slice(0, number), (gene) => data.genes[gene]);
const factorName = (fit, number) => `${capital(fit.word)} ${number}`;
const factorFlags = ({ unstable, narrow }) =>
  [unstable && "unstable", narrow && `very few ${UNITS}`].filter(Boolean);

function factorLabel(fit, number) {
  const [flag] = factorFlags(fit.factors[number]);
  const genes = topGenes(fit.factors[number], N_LABEL_GENES).join(", ");
  return flag ? `${number} (${flag}): ${genes}` : `${number}: ${genes}`;
}

const factorLabels = (fit) => fit.factors.map((_, number) => factorLabel(fit, number));
const chosenFactor = (view, fit) => view.get("factor", fit.factors.length - 1);

function goToFactor(view, number) {
  view.set({ factor: number });
  view.part("factor-card").scrollIntoView({ block: "nearest" });
}

/** List a fit's groupings, each with the `means` of the factors in its groups and their `sizes`. */
function groupingsOf(fit) {
  return tabulated(
    [...data.annotations, ...fit.clusters].map((coloring, index) => ({
      ...coloring,
      ...fit.groups[index],
    })),
  );
}

const meanIn = (fit, grouping, group, number) =>
  grouping.means[group * fit.factors.length + number];
const spellMean = (fit, mean) => (fit.signed ? `${signed(mean)} SD` : percent(mean));

function chosenGrouping(view, fit) {
  const groupings = groupingsOf(fit);
  return groupings[view.get("grouping", groupings.length - 1)];
}

const mapsOf = ({ map }) => (map ? [...data.maps, map] : data.maps);
const chosenMap = (view, result) => mapsOf(result)[view.get("map", mapsOf(result).length - 1)];

/** Show the map of the cells, in any of the `colorings`. */
function showMap(view, result, colorings) {
  view.part("map-panel").hidden = !(mapsOf(result).length && colorings.length);
  if (view.part("map-panel").hidden) return;
  const [map, coloring] = [
    choose(view, "map", mapsOf(result)),
    choose(view, "coloring", colorings),
  ];
  const labelled =
    coloring.labels && !coloring.mixed
      ? coloring
      : tabulated(colorings).find(({ mixed }) => !mixed);
  const title = `${capital(UNITS)} by ${coloring.name}`;
  showFigure(
    view.part("points"),
    mapFigure({
      map,
      coloring,
      labelled,
      described: colorings,
      title,
      file: [result.key, coloring.name],
    }),
  );
}

/** Show where one factor is high, under the names of the groups. */
function showFactorMap(view, fit, number, coloring) {
  const [map, labelled] = [chosenMap(view, fit), chosenGrouping(view, fit)];
  view.part("factor-map").hidden = !map;
  if (!map) return;
  const [title, file] = [
    `${capital(fit.word)} ${factorLabel(fit, number)}`,
    [fit.key, fit.word + number],
  ];
  showFigure(
    view.part("factor-map"),
    mapFigure({ map, coloring, labelled, described: data.annotations, title, file }),
  );
}

function saveMarkers(fit) {
  const rows = fit.factors.flatMap(({ ranking, loadings, genes }, number) =>
    Array.from(ranking, (gene, place) => {
      const weight = fit.signed ? loadings[place] : weightOf(genes, gene);
      return [number, place + 1, ...geneEntries(gene), significant(weight, 4)];
    }),
  );
  const headings = [fit.word, "marker_rank", ...geneHeadings(), fit.signed ? "loading" : "weight"];
  saveTable([fit.key, "markers"], [headings, ...rows]);
}
