// Labels from a reference: how many cells got each, how surely, and where they lie.

function showLabelsTab(view, { key, labels, confidence, confident, table }) {
  const total = sum(table.map(({ cells }) => cells));
  const rows = table.map(({ label, cells, median, sure }) => [
    element("span", {}, swatch(labels.colors[labels.labels.indexOf(label)]), label),
    whole(cells),
    percent(cells / total),
    median?.toFixed(2) ?? "",
    percent(sure),
  ]);
  fillTable(
    view.part("labels"),
    ["Label", capital(UNITS), "Share", "Median confidence", `Above ${confident}`],
    rows,
  );
  view.watch(() => showMap(view, { key }, withAnnotations([labels, confidence])));
  showGroups(view, () => ({ key, clusters: [labels, confidence] }));
}
