// Named bars, in columns side by side.

const BAR_ROW = 19;
const BAR_VALUE_ROOM = 44;

/** Each column has a `heading`, a `color`, and `bars` of a `name` and a `value`. */
function barsPlot(columns) {
  const bars = columns.flatMap((column) => column.bars);
  const longest = largest(bars.map(({ value }) => Math.abs(value)));

  function draw(pen, width) {
    const wide = width / columns.length;
    const left = labelRoom(
      bars.map(({ name }) => name),
      0.45 * wide,
    );
    const top = (row) => (row + 1) * BAR_ROW;
    columns.forEach(({ heading, color, bars }, index) => {
      const column = pen.group("column", index * wide);
      const names = column.group("names");
      column.text(heading, 0, 7, { weight: "bold", room: wide - 6 });
      bars.forEach(({ name, value }, row) => {
        const [length, middle] = [
          ((wide - left - BAR_VALUE_ROOM) * Math.abs(value)) / longest,
          top(row) + 7,
        ];
        names.text(name, left - 4, middle, { anchor: "end", room: left - 4 });
        column.rect(left, top(row), length, 14, color);
        column.text(brief(value), left + length + 3, middle, { size: 10, fill: FAINT });
      });
    });
    function describe(x, y) {
      const bar = columns[Math.floor(x / wide)]?.bars[Math.floor(y / BAR_ROW) - 1];
      return bar && `${bar.name}: ${brief(bar.value)}`;
    }
    return { height: top(largest(columns.map(({ bars }) => bars.length))), describe };
  }
  return { draw };
}
