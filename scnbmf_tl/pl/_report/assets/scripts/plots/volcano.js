// Each gene's significance against its change.

const VOLCANO_HEIGHT = 400;
const N_VOLCANO_LABELS = 8;
const VOLCANO_COLORS = { up: RED, down: BLUE, none: "#bdbdbd" };

/** `genes` have a `name`, a `change`, a `logP`, a `side` and a `tip`, and the surest come first. */
function volcanoPlot(genes, changeName) {
  function draw(pen, width) {
    const reach = 1.1 * largest(genes.map(({ change }) => Math.abs(change))) || 1;
    const across = { name: `log2 fold change, ${changeName}`, low: -reach, high: reach };
    const up = {
      name: "−log10 p-value",
      low: 0,
      high: 1.08 * largest([1, ...genes.slice(0, 1).map(({ logP }) => logP)]),
    };
    const { x, y } = drawAxes(pen, width, VOLCANO_HEIGHT, across, up);
    const [xs, ys] = [genes.map(({ change }) => x(change)), genes.map(({ logP }) => y(logP))];
    const color = (point) => VOLCANO_COLORS[genes[point].side];
    const find = drawPoints(pen, width, VOLCANO_HEIGHT, {
      xs,
      ys,
      order: range(genes.length).reverse(),
      radius: 2,
      color,
    });
    const named = ["up", "down"].flatMap((side) =>
      genes.filter((gene) => gene.side === side).slice(0, N_VOLCANO_LABELS),
    );
    const labels = named.map(({ name, change, logP }) => ({
      text: name,
      x: x(change),
      y: y(logP) - 8,
    }));
    drawLabels(pen.group("labels"), labels, width, { shifts: [0] });
    return { height: VOLCANO_HEIGHT, describe: (x, y) => genes[find(x, y)]?.tip };
  }
  const key = {
    name: "Genes",
    labels: ["up", "down", "not significant"],
    colors: Object.values(VOLCANO_COLORS),
  };
  return { draw, keys: [key] };
}
