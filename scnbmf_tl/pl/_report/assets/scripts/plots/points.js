// Scattered points, and the maps of cells that are made of them.

const HOVER_DISTANCE = 10;
const MAP_MARGIN = 8;
const MAP_ASPECT = 0.8;
const TALLEST_MAP = 520;

/** Draw points in the given `order`, and return the function that finds the one under a pointer. */
function drawPoints(pen, width, height, { xs, ys, order, radius, color }) {
  pen.raster(0, 0, width, height, (context) => {
    for (const point of order) {
      context.fillStyle = color(point);
      context.beginPath();
      context.arc(xs[point], ys[point], radius, 0, 2 * Math.PI);
      context.fill();
    }
  });
  return (x, y) => {
    let [nearest, least] = [null, HOVER_DISTANCE ** 2];
    for (const point of order) {
      const distance = (xs[point] - x) ** 2 + (ys[point] - y) ** 2;
      if (distance <= least) [nearest, least] = [point, distance];
    }
    return nearest;
  };
}

function fillRange(values, from, to) {
  const [low, high] = [smallest(values), largest(values)];
  return values.map((value) => from + ((to - from) * (value - low)) / (high - low || 1));
}

/** Place each group's name on its member nearest to its median, largest group first. */
function groupLabels(grouping, order, xs, ys) {
  const groups = grouping.labels.map((text) => ({ text, points: [] }));
  for (const point of order) groups[grouping.codes[data.mapped[point]]]?.points.push(point);
  groups.sort((a, b) => b.points.length - a.points.length);
  return groups
    .filter(({ points }) => points.length)
    .map(({ text, points }) => {
      const [x, y] = [xs, ys].map((values) => median(points.map((point) => values[point])));
      const distance = (point) => Math.hypot(xs[point] - x, ys[point] - y);
      const central = points.reduce((best, point) =>
        distance(point) < distance(best) ? point : best,
      );
      return { text, x: xs[central], y: ys[central] };
    });
}

/** The cells on a `map`, with the names of the groups of `labelled` on top. */
function mapFigure({ map, coloring, labelled, described, title, file }) {
  // In this order a file sorted by donor doesn't paint its last donor over the others.
  map.order ??= spreadOut(
    range(data.mapped.length).filter((point) => Number.isFinite(map.x[point] + map.y[point])),
  );
  const { order } = map;

  function draw(pen, width) {
    const height = Math.min(Math.round(MAP_ASPECT * width), TALLEST_MAP);
    const xs = fillRange(map.x, MAP_MARGIN, width - MAP_MARGIN);
    const ys = fillRange(map.y, height - MAP_MARGIN, MAP_MARGIN);
    const radius = clamp(width / 6 / Math.sqrt(order.length), 0.8, 5);
    const paint = painter(coloring);
    const find = drawPoints(pen, width, height, {
      xs,
      ys,
      order,
      radius,
      color: (point) => paint(data.mapped[point]),
    });
    if (labelled?.tabulated)
      drawLabels(pen.group("labels"), groupLabels(labelled, order, xs, ys), width, {
        weight: "bold",
        shifts: [0, -12, 12],
      });
    function describe(x, y) {
      const point = find(x, y);
      return point === null ? null : describeCell(data.mapped[point], [coloring, ...described]);
    }
    return { height, describe };
  }

  const total = count(data.cells.length, data.unit);
  const shown =
    order.length < data.cells.length ? `${whole(order.length)} of the ${total}` : `all ${total}`;
  return {
    title,
    file: [...file, map.name],
    note: `${map.name}, with ${shown}.`,
    plot: { draw, keys: [coloring] },
  };
}
