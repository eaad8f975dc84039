// Colour scales, and colourings of the cells.
//
// A colouring has a `name`, and either `codes`, `labels` and `colors`, or `values` to be placed
// from `low` to `high` on a scale of `stops`.

const INK = "#1d2733";
const FAINT = "#5d6b7a";
const RULE = "#d9dfe6";
const MISSING = "#d9d9d9";
const [BLUE, RED] = ["#2166ac", "#b2182b"];
const BLUES = ["#f7fbff", "#c6dbef", "#6baed6", "#2171b5", "#08306b"];
const REDS = ["#e4e4e4", "#fcbba1", "#fb6a4a", "#cb181d", "#67000d"];
const BLUE_RED = [BLUE, "#92c5de", "#ececec", "#f4a582", RED];
const VIRIDIS = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"];

const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
const toHex = (rgb) =>
  "#" + rgb.map((value) => Math.round(value).toString(16).padStart(2, "0")).join("");

/** Return the function from a number to its colour. */
function colorScale({ low, high, stops = VIRIDIS }) {
  const table = range(256).map((step) => {
    const place = (step / 255) * (stops.length - 1);
    const [below, above] = [Math.floor(place), Math.ceil(place)].map((at) => channels(stops[at]));
    return toHex(below.map((value, index) => value + (place % 1) * (above[index] - value)));
  });
  return (value) =>
    table[Math.round(255 * clamp((value - low) / (high - low || 1), 0, 1))] ?? MISSING;
}

function inkOn(background) {
  const [red, green, blue] = channels(background);
  return 0.3 * red + 0.59 * green + 0.11 * blue > 135 ? INK : "white";
}

/** Return the function from a cell to its colour. */
function painter(coloring) {
  if (coloring.labels) return (cell) => coloring.colors[coloring.codes[cell]] ?? MISSING;
  const scale = colorScale(coloring);
  return (cell) => scale(coloring.values[cell]);
}

/** Return a cell's group or number, or null if it has none. */
function valueIn(coloring, cell) {
  if (coloring.labels) return coloring.labels[coloring.codes[cell]] ?? null;
  return Number.isFinite(coloring.values[cell]) ? significant(coloring.values[cell], 7) : null;
}

/** Add the annotations to a result's own colourings, which may hold some of them already. */
const withAnnotations = (own) => [
  ...own,
  ...data.annotations.filter(({ name }) => own.every((each) => each.name !== name)),
];

function describeCell(cell, colorings) {
  const line = (coloring) => {
    const value = valueIn(coloring, cell);
    const spell = typeof value === "number" ? (coloring.spell ?? brief) : String;
    return `${coloring.name}: ${spell(value ?? "none")}`;
  };
  return [data.cells[cell], ...new Set(colorings.map(line))].join("\n");
}
