// A fit's batches: whether they are mixed, and how far each was corrected.

function showBatchesTab(view, result) {
  const { key, batches, clusters, table } = result;
  const rows = table.map((row) => [
    row.level,
    row.column,
    whole(row.n_cells),
    `${whole(row.n_matched)} (${percent(row.n_matched / row.n_cells)})`,
    row.correction?.toFixed(2) ?? "",
  ]);
  if (rows.length)
    fillTable(view.part("batches"), ["Batch", "Of", capital(UNITS), "Matched", "Correction"], rows);
  // Mixed batches all have one centre, so the names on the map are those of other groups.
  const mixed = batches.map((batch) => ({ ...batch, mixed: true }));
  view.watch(() => showMap(view, result, withAnnotations([...mixed, ...clusters])));
  showGroups(view, () => ({ key, clusters, against: batches }));
}
