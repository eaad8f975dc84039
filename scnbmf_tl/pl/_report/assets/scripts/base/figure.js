// A figure is one SVG with its title, plot, key and note, so that it saves and prints whole.
//
// A plot has `draw(pen, width)`, which returns its `height` and may return `describe(x, y)` for
// the tooltip and `pick(x, y)` for a click. It may also have colourings as `keys`, a `leastWidth`
// and a `mostWidth`.

const PADDING = 10;
const TITLE_SIZE = 13;
const KEY_LINE = 16;
const KEY_SCALE_WIDTH = 96;
const MOST_KEY_ENTRIES = 60;
const NARROWEST = 280;

function drawParagraph(pen, text, top, width, style) {
  const lines = wrapped(text, width, style.size, style.weight);
  lines.forEach((line, index) => pen.text(line, 0, top + (index + 0.5) * 1.35 * style.size, style));
  return top + lines.length * 1.35 * style.size;
}

/** Draw what one colouring's colours mean, in flowing lines, and return where they end. */
function drawKey(pen, coloring, top, width) {
  let [x, y] = [0, top + KEY_LINE / 2];
  function place(size) {
    if (x > 0 && x + size > width) [x, y] = [0, y + KEY_LINE];
    x += size + 10;
    return x - size - 10;
  }
  function write(text, { color, weight } = {}) {
    const indent = color ? 14 : 0;
    const left = place(indent + Math.min(textWidth(text, TEXT_SIZE, weight), width - indent));
    if (color) pen.rect(left, y - 5, 10, 10, color);
    pen.text(text, left + indent, y, { weight, room: width - indent });
  }

  write(coloring.name, { weight: "bold" });
  if (coloring.labels) {
    coloring.labels
      .slice(0, MOST_KEY_ENTRIES)
      .forEach((label, code) => write(label, { color: coloring.colors[code] }));
    if (coloring.labels.length > MOST_KEY_ENTRIES)
      write(`and ${coloring.labels.length - MOST_KEY_ENTRIES} more`);
    if (coloring.codes?.includes(-1)) write("none", { color: MISSING });
  } else {
    const [low, high] = [coloring.low, coloring.high].map(coloring.spell ?? brief);
    const left = place(textWidth(low) + KEY_SCALE_WIDTH + textWidth(high) + 8) + textWidth(low) + 4;
    const color = colorScale({ ...coloring, low: 0, high: KEY_SCALE_WIDTH - 3 });
    for (let at = 0; at < KEY_SCALE_WIDTH; at += 3) pen.rect(left + at, y - 5, 3.5, 10, color(at));
    pen.text(low, left - 4, y, { anchor: "end" });
    pen.text(high, left + KEY_SCALE_WIDTH + 4, y);
  }
  return y + KEY_LINE / 2 + 2;
}

function drawFigure(sheet) {
  const { title, note, plot } = sheet.figure;
  sheet.drawnAt = sheet.clientWidth;
  const width = clamp(sheet.clientWidth, plot.leastWidth ?? NARROWEST, plot.mostWidth ?? Infinity);
  const inner = width - 2 * PADDING;
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const paper = penFor(svg);
  const background = paper.rect(0, 0, width, 0, "white");
  const pen = paper.group("figure", PADDING, PADDING);

  const top =
    drawParagraph(pen.group("title"), title, 0, inner, { size: TITLE_SIZE, weight: "bold" }) + 8;
  const { height, describe, pick } = plot.draw(pen.group("plot", 0, top), inner);
  let bottom = top + height + 6;
  for (const coloring of plot.keys ?? [])
    bottom = drawKey(pen.group("key"), coloring, bottom, inner);
  if (note)
    bottom = drawParagraph(pen.group("note"), note, bottom + 2, inner, {
      size: TEXT_SIZE,
      fill: FAINT,
    });

  const size = { width, height: Math.ceil(bottom + 2 * PADDING) };
  const attributes = {
    ...size,
    viewBox: `0 0 ${width} ${size.height}`,
    "font-family": FONT,
    fill: INK,
  };
  for (const [name, value] of Object.entries({ ...attributes, role: "img", "aria-label": title })) {
    svg.setAttribute(name, value);
  }
  background.setAttribute("height", size.height);

  function inPlot({ clientX, clientY }, answer) {
    const box = svg.getBoundingClientRect();
    return answer?.(clientX - box.left - PADDING, clientY - box.top - PADDING - top);
  }
  attachTooltip(svg, (event) => inPlot(event, describe));
  svg.onclick = (event) => inPlot(event, pick);
  svg.classList.toggle("pickable", Boolean(pick));
  sheet.replaceChildren(svg);
}

// Figures are drawn at the size at which they are seen, so their text is legible on any screen.
const resizes = new ResizeObserver((entries) => {
  const isStale = (sheet) => sheet.clientWidth > 0 && sheet.clientWidth !== sheet.drawnAt;
  requestAnimationFrame(() =>
    entries
      .map(({ target }) => target)
      .filter(isStale)
      .forEach(drawFigure),
  );
});

/** Show a `plot` with its `title` and `note`, and let it be saved under the parts of `file`. */
function showFigure(holder, figure) {
  const sheet = Object.assign(holder.querySelector(".sheet"), { figure });
  drawFigure(sheet);
  resizes.observe(sheet);
  const asImage = () => `data:image/svg+xml,${encodeURIComponent(svgSource(sheet.firstChild))}`;
  holder.querySelector("[data-save=png]").onclick = () => savePng(figure.file, asImage());
  holder.querySelector("[data-save=svg]").onclick = () => saveSvg(figure.file, sheet.firstChild);
}
