// One grouping of the cells against another, and each group's members.

const NAMES_CLUSTERS = /cluster|leiden|louvain/i;

const tabulated = (colorings) => colorings.filter((coloring) => coloring.tabulated);

function crossCounts(rows, columns) {
  const counts = rows.labels.map(() => columns.labels.map(() => 0));
  rows.codes.forEach(
    (row, cell) => row >= 0 && columns.codes[cell] >= 0 && counts[row][columns.codes[cell]]++,
  );
  return counts;
}

function crossFigure(key, rows, columns, counts) {
  const totals = counts.map(sum);
  function entry(row, column) {
    const [number, value] = [counts[row][column], counts[row][column] / totals[row] || 0];
    const tip =
      `${count(number, data.unit)}, ${percent(value)} of the row\n` +
      `${rows.name}: ${rows.labels[row]}\n${columns.name}: ${columns.labels[column]}`;
    return { value, tip, text: number ? String(number) : "" };
  }
  const scale = { name: "Share of the row", low: 0, high: 1, stops: BLUES, spell: percent };
  const agreeing = sum(counts.map(largest)) / sum(totals) || 0;
  return {
    title: `${capital(UNITS)} by ${rows.name} (rows) and ${columns.name} (columns)`,
    note:
      `Of the ${count(sum(totals), data.unit)} that have both, ` +
      `${percent(agreeing)} are in the largest box of their row.`,
    file: [key, rows.name, "by", columns.name],
    plot: gridPlot({ rows: rows.labels, columns: columns.labels, scale, entry }),
  };
}

function memberLists({ labels, codes, colors, confidence }) {
  const groups = labels.map(() => []);
  codes.forEach((code, cell) => groups[code]?.push(cell));
  const line = (cell) => (confidence ? `${confidence[cell].toFixed(2)}  ` : "") + data.cells[cell];
  return groups.map((cells, code) => {
    if (confidence) cells.sort((a, b) => confidence[b] - confidence[a]);
    return nameList(
      [swatch(colors[code]), `${labels[code]}: ${count(cells.length, data.unit)}`],
      cells.map(line),
    );
  });
}

function saveCells(key, own) {
  const confidences = own
    .filter((each) => each.confidence)
    .map((each) => ({ name: "confidence", values: each.confidence }));
  const columns = withAnnotations([...own, ...confidences]);
  const row = (name, cell) => [name, ...columns.map((coloring) => valueIn(coloring, cell))];
  saveTable(
    [key, UNITS],
    [[data.unit, ...columns.map(({ name }) => name)], ...data.cells.map(row)],
  );
}

/** Find the two groupings that the table opens with: clusters, against the first other. */
function firstComparison(groupings, clusters, against) {
  const others = groupings.filter((grouping) => !against.includes(grouping));
  const rows =
    others.find((grouping) => clusters.includes(grouping) || NAMES_CLUSTERS.test(grouping.name)) ??
    others[0];
  const columns = tabulated([...against, ...groupings]).find((grouping) => grouping !== rows);
  return [rows, columns].map((grouping) => Math.max(groupings.indexOf(grouping), 0));
}

/** `current()` gives a result's `key`, its `clusters`, and any groupings to set them `against`. */
function showGroups(view, current) {
  view.watch(() => {
    const { key, clusters, against = [] } = current();
    const own = [...clusters, ...against];
    const groupings = tabulated(withAnnotations(own));
    view.part("download-cells").onclick = () => saveCells(key, own);
    view.part("groups-card").hidden = !groupings.length;
    if (!groupings.length) return;

    const [first, second] = firstComparison(groupings, clusters, against);
    const rows = choose(view, "rows", groupings, { fallback: first });
    const columns = choose(view, "columns", groupings, { fallback: second });
    const counts = crossCounts(rows, columns);
    view.part("comparison").hidden = groupings.length < 2;
    showFigure(view.part("cross"), crossFigure(key, rows, columns, counts));
    view.part("download-cross").onclick = () =>
      saveTable(
        [key, rows.name, "by", columns.name],
        [
          [rows.name, ...columns.labels],
          ...rows.labels.map((label, row) => [label, ...counts[row]]),
        ],
      );
    view.part("members-heading").textContent = `The ${UNITS}, listed by ${rows.name}`;
    view.part("members").replaceChildren(...memberLists(rows));
  });
}
