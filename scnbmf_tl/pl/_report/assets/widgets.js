// Buttons, lists and downloads. Names only ever enter the page as text nodes.

const LINES_IN_CHUNK = 200;
const MOST_LEGEND_ENTRIES = 40;

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const brief = (number) => String(Number(number.toPrecision(3)));
const range = (length) => Array.from({ length }, (_, index) => index);
const partsOf = (section) => (name) => section.querySelector(`[data-part="${name}"]`);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function press(buttons, chosen) {
  [...buttons].forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
}

/** Fill a holder with buttons, and return the function that picks one by its position. */
function picker(holder, labels, onPick) {
  const pick = (chosen) => {
    press(holder.children, chosen);
    onPick(chosen);
  };
  const button = (label, index) => element("button", { onclick: () => pick(index) }, label);
  holder.replaceChildren(...labels.map(button));
  return pick;
}

function swatch(background, className = "swatch") {
  return element("span", { className, style: `background: ${background}` });
}

function nameList(heading, lines) {
  const box = element("div", { className: "names", tabIndex: 0 });
  for (let start = 0; start < lines.length; start += LINES_IN_CHUNK) {
    const chunk = lines.slice(start, start + LINES_IN_CHUNK);
    const style = `height: ${17 * chunk.length}px`;
    box.append(element("pre", { style }, chunk.join("\n") + "\n"));
  }
  return element("div", {}, element("h4", {}, ...heading), box);
}

function scaleLegend(name, low, high, stops) {
  const scale = swatch(`linear-gradient(to right, ${stops.join()})`, "swatch scale");
  return element("div", {}, element("b", {}, name), element("span", {}, low, scale, high));
}

function legend(coloring) {
  const { name, labels, colors, low, high } = coloring;
  if (!labels) return scaleLegend(name, brief(low), brief(high), stopsOf(coloring));
  const entries = labels
    .slice(0, MOST_LEGEND_ENTRIES)
    .map((label, code) => element("span", {}, swatch(colors[code]), label));
  if (labels.length > entries.length) entries.push(`and ${labels.length - entries.length} more`);
  return element("div", {}, element("b", {}, name), ...entries);
}

/** List every sample under its group, and offer the lists as a table. */
function showGroups(part, key, coloring, { order = data.samples.keys(), confidence } = {}) {
  const groups = coloring.labels.map(() => []);
  for (const sample of order) groups[coloring.codes[sample]]?.push(sample);
  const extra = (sample) => (confidence ? [Number(confidence[sample].toFixed(2))] : []);
  const line = (sample) => [...extra(sample).map((x) => x.toFixed(2)), data.samples[sample]];
  const lists = groups.map((samples, code) =>
    nameList(
      [swatch(coloring.colors[code]), `${coloring.labels[code]}: ${count(samples.length, "sample")}`],
      samples.map((sample) => line(sample).join("  ")),
    ),
  );
  part("groups").replaceChildren(...lists);
  part("download-groups").onclick = () =>
    download(`${key}_${coloring.name}.csv`, [
      ["sample", coloring.name, ...(confidence ? ["confidence"] : [])],
      ...groups.flatMap((samples, code) =>
        samples.map((sample) => [data.samples[sample], coloring.labels[code], ...extra(sample)]),
      ),
    ]);
}

function csvCell(value) {
  if (typeof value === "number") return value;
  // The apostrophe keeps a spreadsheet from running a name as a formula.
  return `"${value.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
}

function download(name, rows) {
  const lines = rows.map((row) => row.map(csvCell).join() + "\r\n");
  // Without a byte order mark Excel doesn't read UTF-8.
  const href = URL.createObjectURL(new Blob(["\ufeff", lines.join("")], { type: "text/csv" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
