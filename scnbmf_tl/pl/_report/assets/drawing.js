// Colours, canvases and heatmaps.

const WIDTH = 640;
const MISSING = "#d9d9d9";
const BLUES = ["#f7fbff", "#c6dbef", "#6baed6", "#2171b5", "#08306b"];
const BLUE_RED = ["#2166ac", "#92c5de", "#f0f0f0", "#f4a582", "#b2182b"];
const VIRIDIS = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"];
const TRACK_HEIGHT = 13;
const LABEL_WIDTH = 112;
const SMALLEST_LABEL = 8.5;

const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
const stopsOf = (coloring) => (coloring.signed ? BLUE_RED : VIRIDIS);

/** Return the function from a share between 0 and 1 to red, green and blue. */
function colorScale(stops) {
  const colors = stops.map(channels);
  const table = range(256).map((step) => {
    const place = (step / 255) * (stops.length - 1);
    const [below, above] = [colors[Math.floor(place)], colors[Math.ceil(place)]];
    return below.map((value, index) => Math.round(value + (place % 1) * (above[index] - value)));
  });
  return (share) => table[Math.round(255 * Math.min(Math.max(share, 0), 1))] ?? channels(MISSING);
}

/** Return the function from a position in a colouring to its CSS colour. */
function painter(coloring) {
  if (coloring.labels) return (index) => coloring.colors[coloring.codes[index]] ?? MISSING;
  const scale = colorScale(stopsOf(coloring));
  const colors = range(256).map((shade) => (shade ? `rgb(${scale((shade - 1) / 254)})` : MISSING));
  return (index) => colors[coloring.shades[index]];
}

function describeSample(sample, colorings) {
  const groups = colorings.filter(({ labels }) => labels);
  const line = ({ name, labels, codes }) => `${name}: ${labels[codes[sample]] ?? "none"}`;
  return [data.samples[sample], ...groups.map(line)].join("\n");
}

/** Clear a canvas. `describe(x, y)` gives the tooltip for a point in the drawing's own units. */
function freshCanvas(canvas, height, describe) {
  const density = Math.max(devicePixelRatio, 2);
  Object.assign(canvas, { width: WIDTH * density, height: height * density });
  const tooltip = document.getElementById("tooltip");
  canvas.onpointerleave = () => (tooltip.hidden = true);
  canvas.onpointermove = ({ offsetX, offsetY, clientX, clientY }) => {
    const zoom = WIDTH / canvas.clientWidth;
    tooltip.textContent = describe(offsetX * zoom, offsetY * zoom) ?? "";
    tooltip.hidden = !tooltip.textContent;
    tooltip.style.left = `${clientX + 14}px`;
    tooltip.style.top = `${clientY + 14}px`;
  };
  const pen = canvas.getContext("2d");
  pen.scale(density, density);
  return pen;
}

function drawLabel(pen, text, x, y, size) {
  Object.assign(pen, { fillStyle: "#1d2733", textAlign: "right", textBaseline: "middle" });
  pen.font = `${size}px system-ui, sans-serif`;
  let shown = text;
  while (pen.measureText(shown).width > LABEL_WIDTH - 8) shown = `${shown.slice(0, -2)}…`;
  pen.fillText(shown, x - 4, y);
}

/** Draw rows x samples under one strip for each track. `outline` frames the top left corner. */
function drawHeatmap(canvas, { rowNames, samples, tracks, height, color, describe, outline }) {
  const top = tracks.length * TRACK_HEIGHT + 5;
  const width = WIDTH - LABEL_WIDTH - 2;
  const [across, down] = [width / samples.length, height / rowNames.length];
  const namesSamples = Boolean(outline) && across >= SMALLEST_LABEL;
  const pen = freshCanvas(canvas, top + height + (namesSamples ? LABEL_WIDTH : 2), (x, y) => {
    const [row, column] = [(y - top) / down, (x - LABEL_WIDTH) / across].map(Math.floor);
    if (!(column in samples) || row >= rowNames.length) return null;
    const sample = describeSample(samples[column], tracks);
    return row < 0 ? sample : `${describe(row, column)}\n${sample}`;
  });

  const pixels = new ImageData(samples.length, rowNames.length);
  pixels.data.fill(255);
  for (const row of rowNames.keys()) {
    for (const column of samples.keys()) {
      pixels.data.set(color(row, column), 4 * (row * samples.length + column));
    }
  }
  const image = element("canvas", { width: pixels.width, height: pixels.height });
  image.getContext("2d").putImageData(pixels, 0, 0);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(image, LABEL_WIDTH, top, width, height);

  tracks.forEach((track, index) => {
    const paint = painter(track);
    samples.forEach((sample, column) => {
      pen.fillStyle = paint(sample);
      pen.fillRect(LABEL_WIDTH + column * across, index * TRACK_HEIGHT, across + 0.5, TRACK_HEIGHT - 2);
    });
    drawLabel(pen, track.name, LABEL_WIDTH, (index + 0.45) * TRACK_HEIGHT, 11);
  });
  if (down >= SMALLEST_LABEL) {
    const size = Math.min(down, 11);
    rowNames.forEach((name, row) => drawLabel(pen, name, LABEL_WIDTH, top + (row + 0.5) * down, size));
  }
  if (outline) {
    Object.assign(pen, { strokeStyle: "black", lineWidth: 2 });
    pen.strokeRect(LABEL_WIDTH, top, outline.columns * across, outline.rows * down);
  }
  if (namesSamples) {
    pen.rotate(-Math.PI / 2);
    samples.forEach((sample, column) => {
      const place = LABEL_WIDTH + (column + 0.5) * across;
      drawLabel(pen, data.samples[sample], -top - height, place, Math.min(across, 11));
    });
  }
}
