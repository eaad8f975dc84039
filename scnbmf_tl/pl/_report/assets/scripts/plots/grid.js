// A small table of coloured numbers, with every row and column named.

const GRID_ROW = 19;
const GRID_COLUMN = { least: 24, most: 64 };
const GRID_LABELS = { rows: 220, columns: 180 };
const GRID_NOTE_WIDTH = 520;
const GRID_TURN = -50;

/** `entry(row, column)` gives a `value` on the `scale`, the `text` in its box, and a `tip`. */
function gridPlot({ rows, columns, scale, entry, chosen, onPick }) {
  const left = labelRoom(rows, GRID_LABELS.rows) + 6;
  const headRoom = labelRoom(columns, GRID_LABELS.columns);
  // Slanted headings lean out to the right.
  const lean = 0.65 * labelRoom(columns.slice(-2), GRID_LABELS.columns);

  function draw(pen, width) {
    const across = Math.min((width - left - lean) / columns.length, GRID_COLUMN.most);
    const isSlanted = headRoom - 4 > across;
    const top = isSlanted ? 0.77 * headRoom + 8 : 16;
    const color = colorScale(scale);
    const [rowNames, columnNames, boxes] = ["rows", "columns", "entries"].map((name) =>
      pen.group(name),
    );
    columns.forEach((name, column) => {
      const style = isSlanted ? { turn: GRID_TURN, room: headRoom } : { anchor: "middle" };
      columnNames.text(name, left + (column + 0.5) * across, top - 8, style);
    });
    rows.forEach((name, row) => {
      const y = top + row * GRID_ROW;
      const weight = row === chosen ? "bold" : "normal";
      rowNames.text(name, left - 5, y + GRID_ROW / 2, { anchor: "end", weight, room: left - 5 });
      for (const column of columns.keys()) {
        const { value, text } = entry(row, column);
        const style = { anchor: "middle", size: 10, fill: inkOn(color(value)) };
        boxes.rect(left + column * across, y, across - 1, GRID_ROW - 1, color(value));
        boxes.text(text, left + (column + 0.5) * across - 0.5, y + GRID_ROW / 2, style);
      }
    });
    if (chosen in rows) {
      pen.rect(
        left - 1,
        top + chosen * GRID_ROW - 1,
        columns.length * across + 1,
        GRID_ROW + 1,
        "none",
        { stroke: INK },
      );
    }
    const rowAt = (y) => Math.floor((y - top) / GRID_ROW);
    function describe(x, y) {
      const [row, column] = [rowAt(y), Math.floor((x - left) / across)];
      return row in rows && column in columns
        ? entry(row, column).tip
        : (rows[row] ?? columns[column]);
    }
    const pick = onPick && ((_, y) => rowAt(y) in rows && onPick(rowAt(y)));
    return { height: top + rows.length * GRID_ROW, describe, pick };
  }

  const widest = largest(
    rows.flatMap((_, row) => columns.map((_, column) => entry(row, column).text.length)),
  );
  const leastColumn = Math.max(GRID_COLUMN.least, 5.5 * widest + 3);
  const widthFor = (column) => Math.ceil(2 * PADDING + left + lean + columns.length * column);
  const leastWidth = Math.max(widthFor(leastColumn), NARROWEST);
  const mostWidth = Math.max(widthFor(GRID_COLUMN.most), GRID_NOTE_WIDTH);
  return { draw, leastWidth, mostWidth, keys: [scale] };
}
