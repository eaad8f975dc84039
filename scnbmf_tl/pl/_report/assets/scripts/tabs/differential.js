// A test between conditions: where genes change, which do, and one gene in every group.

const N_LISTED_GENES = 15;

const spellP = (p) => (p < 0.001 ? p.toExponential(1) : p.toPrecision(2));
const comparisonName = ({ group, change }) => `${group}: ${change}`;

/** List the genes that the page holds of one comparison, the surest first. */
function testedGenes(result, { genes, changes, logP, logAdjusted }, rate) {
  return Array.from(genes, (gene, row) => {
    const [name, change, adjusted] = [result.genes[gene], changes[row], 10 ** -logAdjusted[row]];
    const side = adjusted >= rate ? "none" : change > 0 ? "up" : "down";
    const tip = `${name}\nlog2 fold change: ${signed(change)}\nadjusted p: ${spellP(adjusted)}`;
    return { gene, name, change, logP: logP[row], adjusted, side, tip };
  });
}

function saveTests(result, comparisons, rate, file) {
  const [headings, entries] = [geneHeadings(result), (gene) => geneEntries(gene, result)];
  const rows = comparisons.flatMap((comparison) =>
    testedGenes(result, comparison, rate).map(({ gene, change, logP, adjusted, side }) => [
      comparison.group,
      comparison.change,
      ...entries(gene),
      ...[change, 10 ** -logP, adjusted].map((value) => significant(value, 4)),
      side === "none" ? "" : side,
    ]),
  );
  const measures = ["log2_fold_change", "p_value", "p_adjusted", `change_at_fdr_${rate}`];
  saveTable([...file, `fdr${rate}`], [["group", "comparison", ...headings, ...measures], ...rows]);
}

function showComparison(view, result, comparison, level) {
  const rate = result.rates[level];
  const genes = testedGenes(result, comparison, rate);
  const file = [result.key, comparison.group, comparison.change];
  const cut =
    genes.length < comparison.nTested
      ? ` This file holds only the ${whole(genes.length)} surest.`
      : "";
  showFigure(view.part("volcano"), {
    title: comparisonName(comparison),
    note:
      `Of ${count(comparison.nTested, "gene")} tested, ${whole(comparison.nUp[level])} go up and ` +
      `${whole(comparison.nDown[level])} down at a false discovery rate of ${percent(rate)}.${cut}`,
    file: [...file, `fdr${rate}`],
    plot: volcanoPlot(genes, comparison.change),
  });
  view.part("download-genes").onclick = () => saveTests(result, [comparison], rate, file);
  for (const side of ["up", "down"]) {
    const row = ({ gene, name, change, adjusted }) => [
      link(name, () => goToGene(view, gene)),
      signed(change),
      spellP(adjusted),
    ];
    const surest = genes.filter((gene) => gene.side === side).slice(0, N_LISTED_GENES);
    fillTable(view.part(side), ["Gene", "Change", "Adjusted p"], surest.map(row));
  }
}

function goToGene(view, gene) {
  view.part("search").value = "";
  view.set({ gene });
  view.part("across").scrollIntoView({ block: "nearest" });
}

function showGene(view, result, tested, rate) {
  const query = view.part("search").value.trim();
  const gene = view.get("gene", result.genes.length - 1, query ? -1 : 0);
  view.part("gene").textContent =
    gene < 0
      ? "No gene of that name had enough counts to be tested."
      : `${result.genes[gene]}, in each comparison:`;
  view.part("across").hidden = gene < 0;
  const row = ({ group, change, genes, changes, logAdjusted, nTested }) => {
    const at = genes.indexOf(gene);
    if (at < 0)
      return [
        group,
        change,
        "",
        genes.length < nTested ? "not among the surest" : "too few counts",
      ];
    const adjusted = 10 ** -logAdjusted[at];
    return [
      group,
      change,
      signed(changes[at]),
      [spellP(adjusted), ...(adjusted < rate ? [badge("significant")] : [])],
    ];
  };
  fillTable(
    view.part("across"),
    ["Group", "Comparison", "log2 fold change", "Adjusted p"],
    tested.map(row),
  );
}

function showDifferentialTab(view, result) {
  const tested = result.comparisons.filter(({ skipped }) => !skipped);
  const nChanged = tested.map(({ nUp, nDown }) => nUp[0] + nDown[0]);
  const chosenLevel = () => menu(view, "rate", result.rates.map(percent));

  view.watch(() => {
    const level = chosenLevel();
    const chosen =
      tested[
        menu(view, "comparison", tested.map(comparisonName), {
          fallback: nChanged.indexOf(largest(nChanged)),
        })
      ];
    function row(comparison) {
      const { group, change, replicates, skipped, nTested, nUp, nDown } = comparison;
      if (skipped) return [group, change, replicates.join(" and "), `None: ${skipped}`, "", ""];
      const pick = () => {
        view.set({ comparison: tested.indexOf(comparison) });
        view.part("comparison-card").scrollIntoView({ block: "nearest" });
      };
      return [
        link(group, pick),
        change,
        replicates.join(" and "),
        ...[nTested, nUp[level], nDown[level]].map(whole),
      ];
    }
    const headings = ["Group", "Comparison", "Replicates", "Genes tested", "Up", "Down"];
    fillTable(
      view.part("comparisons"),
      headings,
      result.comparisons.map(row),
      result.comparisons.indexOf(chosen),
    );
    view.part("download-all").onclick = () =>
      saveTests(result, tested, result.rates[level], [result.key]);
    showComparison(view, result, chosen, level);
  });
  view.watch(() => showGene(view, result, tested, result.rates[chosenLevel()]));
  view.part("search").oninput = ({ target }) =>
    view.set({ gene: matchingGenes(target.value, result)[0] ?? null });
}
