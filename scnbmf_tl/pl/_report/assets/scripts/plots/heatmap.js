// Rows x cells, under one strip of colour for each annotation.

const TRACK_HEIGHT = 13;
const NAMED_ROW = 11;
const SMALLEST_NAME = 8.5;
const NAME_ROOM = 130;

function paintGrid(context, nRows, nColumns, width, height, color) {
  const pixels = new ImageData(nColumns, nRows);
  const known = new Map();
  for (let at = 0; at < nRows * nColumns; at++) {
    const hex = color(Math.floor(at / nColumns), at % nColumns);
    if (!known.has(hex)) known.set(hex, [...channels(hex), 255]);
    pixels.data.set(known.get(hex), 4 * at);
  }
  const image = element("canvas", { width: nColumns, height: nRows });
  image.getContext("2d").putImageData(pixels, 0, 0);
  context.imageSmoothingEnabled = false;
  context.drawImage(image, 0, 0, width, height);
}

/**
 * `value(row, column)` lies on the `scale`, and `tip(row, column)` words it. `parts` name runs of
 * columns, each with its `size`. Without a `height` the plot is square.
 */
function heatmapPlot({ rows, cells, tracks, scale, value, tip, parts = [], height }) {
  function draw(pen, width) {
    const room = Math.min(NAME_ROOM, width / 3);
    const namesRows = (height ?? width - room) / rows.length >= SMALLEST_NAME;
    const left = labelRoom([...tracks.map(({ name }) => name), ...(namesRows ? rows : [])], room);
    const tracksTop = parts.length ? 16 : 0;
    const top = tracksTop + tracks.length * TRACK_HEIGHT + 3;
    const [wide, tall] = [width - left, height ?? width - left];
    const [across, down] = [wide / cells.length, tall / rows.length];
    const color = colorScale(scale);

    pen.raster(left, top, wide, tall, (context) =>
      paintGrid(context, rows.length, cells.length, wide, tall, (row, column) =>
        color(value(row, column)),
      ),
    );
    const strips = pen.group("tracks", 0, tracksTop);
    tracks.forEach((track, index) => {
      const paint = painter(track);
      strips.raster(left, index * TRACK_HEIGHT, wide, TRACK_HEIGHT - 2, (context) =>
        paintGrid(context, 1, cells.length, wide, TRACK_HEIGHT - 2, (_, column) =>
          paint(cells[column]),
        ),
      );
      strips.text(track.name, left - 4, (index + 0.42) * TRACK_HEIGHT, {
        anchor: "end",
        room: left - 4,
      });
    });
    let start = left;
    for (const { name, size } of parts.filter(({ size }) => size)) {
      const isLast = start > left;
      if (isLast) pen.line(start, tracksTop, start, top + tall, INK, { "stroke-width": 2 });
      pen.text(name, isLast ? width : left, 6, {
        anchor: isLast ? "end" : "start",
        weight: "bold",
        room: wide / 2,
      });
      start += size * across;
    }

    const [rowNames, cellNames] = [pen.group("rows"), pen.group("columns")];
    const nameStyle = (space, room) => ({
      anchor: "end",
      size: Math.min(space, TEXT_SIZE - 1),
      room,
    });
    if (namesRows) {
      rows.forEach((name, row) =>
        rowNames.text(name, left - 4, top + (row + 0.5) * down, nameStyle(down, left - 4)),
      );
    }
    const names = across >= SMALLEST_NAME ? Array.from(cells, (cell) => data.cells[cell]) : [];
    names.forEach((name, column) => {
      const style = { ...nameStyle(across, NAME_ROOM - 8), turn: -90 };
      cellNames.text(name, left + (column + 0.5) * across, top + tall + 4, style);
    });

    function describe(x, y) {
      const [row, column] = [(y - top) / down, (x - left) / across].map(Math.floor);
      if (!(column in cells)) return rows[row];
      if (y < tracksTop || row >= rows.length) return null;
      const cell = describeCell(cells[column], tracks);
      return row < 0 ? cell : `${tip(row, column)}\n${cell}`;
    }
    return { height: top + tall + labelRoom(names, NAME_ROOM) - 8, describe };
  }
  return { draw, keys: [scale, ...tracks] };
}
