// Cells as points, coloured by a group or a factor, beside the factor's top genes.

const POINTS_HEIGHT = 500;
const MARGIN = 12;
const HOVER_DISTANCE = 8;

/** Scale interleaved x and y to fill the canvas, with y upwards. */
function placePoints(points) {
  return [WIDTH, POINTS_HEIGHT].map((size, axis) => {
    const values = points.filter((_, index) => index % 2 === axis);
    const known = values.filter(Number.isFinite).sort();
    const [low, span] = [known[0], known.at(-1) - known[0] || 1];
    const place = (value) => MARGIN + ((size - 2 * MARGIN) * (value - low)) / span;
    return values.map((value) => (axis ? size - place(value) : place(value)));
  });
}

function drawPoints(canvas, cells, [xs, ys], paint, colorings) {
  const pen = freshCanvas(canvas, POINTS_HEIGHT, (x, y) => {
    let [nearest, least] = [null, HOVER_DISTANCE];
    cells.forEach((cell, point) => {
      const distance = Math.hypot(xs[point] - x, ys[point] - y);
      if (distance < least) [nearest, least] = [cell, distance];
    });
    return nearest === null ? null : describeSample(nearest, colorings);
  });
  const radius = Math.min(Math.max(85 / Math.sqrt(cells.length), 1), 5);
  for (const point of cells.keys()) {
    pen.fillStyle = paint(point);
    pen.beginPath();
    pen.arc(xs[point], ys[point], radius, 0, 2 * Math.PI);
    pen.fill();
  }
}

function showTopGenes(holder, [highest, lowest]) {
  const largest = Math.max(...[...highest, ...lowest].map(([, loading]) => Math.abs(loading)));
  const row = ([name, loading]) => {
    const end = `${(100 * Math.abs(loading)) / largest}%`;
    const color = loading > 0 ? "#f9d0bd" : "#c8e0ee";
    const style = `background: linear-gradient(to right, ${color} ${end}, transparent ${end})`;
    const cells = [name, loading.toFixed(2)].map((text) => element("span", {}, text));
    return element("div", { className: "loading", style }, ...cells);
  };
  const list = (heading, genes) =>
    element("div", {}, element("h4", {}, heading), ...(genes.length ? genes.map(row) : ["None"]));
  holder.replaceChildren(list("Highest loadings", highest), list("Lowest loadings", lowest));
}

function showEmbedding(part, { key, cells, embeddings, clusters, factors }) {
  const columns = clusters ? [clusters, ...data.annotations] : data.annotations;
  const colorings = [...columns, ...factors];
  const [coloringMenu, embeddingMenu] = [part("coloring"), part("embedding")];
  coloringMenu.append(...colorings.map(({ name }) => new Option(name)));
  embeddingMenu.append(...embeddings.map(({ name }) => new Option(name)));

  function showFactor(number) {
    press(part("factors").children, number);
    showTopGenes(part("top-genes"), factors[number].genes);
  }
  function update() {
    const coloring = colorings[coloringMenu.selectedIndex];
    const embedding = embeddings[embeddingMenu.selectedIndex];
    const factor = factors.indexOf(coloring);
    const paint = painter(coloring);
    // A factor has a shade for each point, and a column has one for each of the samples.
    const paintPoint = factor >= 0 ? paint : (point) => paint(cells[point]);
    embedding.places ??= placePoints(embedding.points);
    drawPoints(part("points"), cells, embedding.places, paintPoint, columns);
    part("points-legend").replaceChildren(legend(coloring));
    if (factor >= 0) showFactor(factor);
    if (coloring.labels) {
      part("groups-heading").textContent = `Members, by ${coloring.name}`;
      showGroups(part, key, coloring);
    }
    part("groups").parentElement.hidden = !part("groups").children.length;
  }

  picker(part("factors"), range(factors.length).map(String), (number) => {
    coloringMenu.selectedIndex = columns.length + number;
    update();
  });
  coloringMenu.onchange = embeddingMenu.onchange = update;
  part("points-caption").textContent =
    cells.length < data.samples.length
      ? `A subsample of ${cells.length.toLocaleString("en")} of the ${count(data.samples.length, "cell")}.`
      : `All ${count(cells.length, "cell")}.`;
  showFactor(0);
  update();
}
