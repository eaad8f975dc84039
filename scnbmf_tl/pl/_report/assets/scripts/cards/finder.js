// The search box that leads from a gene, or a group of cells, to its factors.

const MOST_FOUND = 6;
const N_LEADS = 3;

/** Find the positions of names that hold the query: exact matches first, then beginnings. */
function matches(query, ...nameLists) {
  const wanted = query.trim().toLowerCase();
  const closeness = (name) => {
    const at = name.toLowerCase().indexOf(wanted);
    return at < 0 ? 0 : at > 0 ? 1 : name.length > wanted.length ? 2 : 3;
  };
  const scores = nameLists[0].map((_, at) =>
    largest(nameLists.map((names) => closeness(names[at]))),
  );
  const found = wanted ? range(scores.length).filter((at) => scores[at]) : [];
  return found.sort(
    (a, b) => scores[b] - scores[a] || nameLists[0][a].length - nameLists[0][b].length,
  );
}

const matchingGenes = (query, { genes, geneIds } = data) => matches(query, genes, geneIds ?? genes);

/** List the factors in whose ranking a gene stands nearest to an end that means something. */
function geneLeads(fit, gene) {
  const leads = fit.factors.flatMap(({ ranking, loadings }, number) => {
    const place = ranking.indexOf(gene);
    if (place < 0) return [];
    const isLow = fit.signed && loadings[place] < 0;
    const rank = isLow ? ranking.length - place : place + 1;
    return [
      {
        number,
        order: rank,
        text: isLow ? `falls, no. ${whole(rank)}` : `marker no. ${whole(rank)}`,
      },
    ];
  });
  return leads.sort((a, b) => a.order - b.order);
}

function groupLeads(fit, grouping, group) {
  const leads = fit.factors.map((_, number) => ({
    number,
    mean: meanIn(fit, grouping, group, number),
  }));
  const high = leads.filter(({ mean }) => mean > 0).sort((a, b) => b.mean - a.mean);
  return high.map(({ number, mean }) => ({ number, text: spellMean(fit, mean) }));
}

function showFinder(view, currentFit) {
  const input = view.part("search");

  function search() {
    const fit = currentFit();
    const groups = groupingsOf(fit).flatMap((grouping) =>
      matches(input.value, grouping.labels)
        .slice(0, MOST_FOUND / 2)
        .map((group) => [
          `${grouping.labels[group]} (${grouping.name})`,
          groupLeads(fit, grouping, group),
        ]),
    );
    const genes = matchingGenes(input.value)
      .slice(0, MOST_FOUND)
      .map((gene) => [data.genes[gene], geneLeads(fit, gene)]);
    const offer = ({ number, text }) =>
      link(`${factorName(fit, number)} (${text})`, () => goToFactor(view, number));
    const line = ([name, leads]) =>
      element(
        "li",
        {},
        element("b", {}, name),
        ...(leads.length
          ? leads.slice(0, N_LEADS).map(offer)
          : [`is in no ${fit.word}: the fit didn't use it.`]),
      );
    const lines = [...genes, ...groups].map(line);
    if (input.value.trim() && !lines.length)
      lines.push(element("li", {}, "No gene or group has that name."));
    view.part("found").replaceChildren(...lines);
  }
  input.oninput = search;
  view.watch(search);
}
