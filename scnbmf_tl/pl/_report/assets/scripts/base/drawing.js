// Shapes and text in SVG. Everything is styled by attributes, so a saved figure looks the same.

const FONT = "Arial, Helvetica, sans-serif";
const TEXT_SIZE = 11;
const RASTER_DENSITY = 2;
const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, size = TEXT_SIZE, weight = "normal") {
  ruler.font = `${weight} ${size}px ${FONT}`;
  return ruler.measureText(text).width;
}

/** Shorten text to a width. The middle goes, since long names often differ only at the end. */
function elided(text, width, size, weight) {
  let kept = Math.min(text.length, Math.ceil(width / 2));
  const shortened = () =>
    `${text.slice(0, Math.ceil(0.7 * kept))}…${text.slice(text.length - Math.floor(0.3 * kept))}`;
  if (textWidth(text, size, weight) <= width) return text;
  while (kept > 1 && textWidth(shortened(), size, weight) > width) kept--;
  return shortened().toWellFormed?.() ?? shortened();
}

function wrapped(text, width, size, weight) {
  const lines = [];
  for (const word of text.split(" ")) {
    const longer = `${lines.at(-1)} ${word}`;
    if (lines.length && textWidth(longer, size, weight) <= width) lines[lines.length - 1] = longer;
    else lines.push(elided(word, width, size, weight));
  }
  return lines;
}

/** The room that labels need beside a plot, up to a limit. */
const labelRoom = (labels, most) =>
  Math.min(largest([0, ...labels.map((text) => textWidth(text))]) + 8, most);

/** Return the tools that draw into an SVG element. */
function penFor(parent) {
  function add(tag, attributes) {
    const shape = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
    return shape;
  }
  return {
    add,
    /** A pen for a group of shapes. `name` says what they are, for whoever edits the file. */
    group: (name, x = 0, y = 0) =>
      penFor(add("g", { class: name, transform: `translate(${x} ${y})` })),
    rect: (x, y, width, height, fill, more) => add("rect", { x, y, width, height, fill, ...more }),
    line: (x1, y1, x2, y2, stroke, more) => add("line", { x1, y1, x2, y2, stroke, ...more }),
    /** Write text, centred on `y`, and cut to `room`. */
    text(
      text,
      x,
      y,
      { anchor = "start", size = TEXT_SIZE, weight = "normal", room, turn, ...more } = {},
    ) {
      const style = { "text-anchor": anchor, "font-size": size, "font-weight": weight, ...more };
      if (turn) style.transform = `rotate(${turn} ${x} ${y})`;
      add("text", { x, y: y + 0.35 * size, ...style }).textContent = room
        ? elided(text, room, size, weight)
        : text;
    },
    /** Embed what `paint` draws on a canvas, for marks that are too many to be shapes. */
    raster(x, y, width, height, paint) {
      const canvas = element("canvas", {
        width: RASTER_DENSITY * width,
        height: RASTER_DENSITY * height,
      });
      const context = canvas.getContext("2d");
      context.scale(RASTER_DENSITY, RASTER_DENSITY);
      paint(context);
      const image = add("image", { x, y, width, height, preserveAspectRatio: "none" });
      image.setAttributeNS("http://www.w3.org/1999/xlink", "xlink:href", canvas.toDataURL());
    },
  };
}

/** Round numbers that cover a range, for an axis. */
function ticks(low, high, most = 6) {
  const rough = (high - low || 1) / most;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  const first = Math.ceil(low / step - 1e-9);
  return range(Math.floor(high / step + 1e-9) - first + 1).map((index) =>
    significant((first + index) * step, 8),
  );
}

/** Draw two axes, each with a `name` and a range from `low` to `high`, and return their scales. */
function drawAxes(pen, width, height, across, up) {
  const [left, right, top, bottom] = [50, width - 6, 8, height - 36];
  const x = (value) => left + ((right - left) * (value - across.low)) / (across.high - across.low);
  const y = (value) => bottom - ((bottom - top) * (value - up.low)) / (up.high - up.low);
  for (const tick of ticks(up.low, up.high)) {
    pen.line(left, y(tick), right, y(tick), RULE);
    pen.text(String(tick), left - 5, y(tick), { anchor: "end" });
  }
  for (const tick of across.ticks ?? ticks(across.low, across.high)) {
    pen.line(x(tick), bottom, x(tick), bottom + 4, FAINT);
    pen.text(String(tick), x(tick), bottom + 12, { anchor: "middle" });
  }
  pen.line(left, bottom, right, bottom, FAINT);
  pen.text(across.name, (left + right) / 2, height - 7, { anchor: "middle", room: width - left });
  pen.text(up.name, 7, (top + bottom) / 2, { anchor: "middle", turn: -90 });
  return { x, y };
}

/** Write labels at their points, leaving out those that would cover an earlier one. */
function drawLabels(pen, labels, width, { weight, shifts }) {
  const taken = [];
  const halo = {
    stroke: "white",
    "stroke-width": 3,
    "stroke-linejoin": "round",
    "paint-order": "stroke",
  };
  for (const { text, x, y } of labels) {
    const half = Math.min(textWidth(text, TEXT_SIZE, weight), width / 3) / 2;
    const centre = clamp(x, half, width - half);
    const isFree = (at) =>
      taken.every(
        (box) => Math.abs(box.centre - centre) > box.half + half || Math.abs(box.at - at) > 11,
      );
    const at = shifts.map((shift) => y + shift).find(isFree);
    if (at === undefined) continue;
    taken.push({ centre, half, at });
    pen.text(text, centre, at, { anchor: "middle", weight, room: width / 3, ...halo });
  }
}
