// Menus, tables and lists. Names only ever enter the page as text nodes.

const LINES_IN_CHUNK = 200;
const LINE_HEIGHT = 17;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const link = (label, onclick) => element("button", { className: "link", onclick }, label);
const badge = (text) => element("span", { className: "badge" }, text);
const swatch = (color) => element("span", { className: "swatch", style: `background: ${color}` });

/** Fill the menu called `part`, and return the position of the label that is chosen. */
function menu(view, part, labels, { choice = part, fallback = 0 } = {}) {
  const select = view.part(part);
  const chosen = view.get(choice, labels.length - 1, fallback);
  select.replaceChildren(...labels.map((label) => new Option(label)));
  select.selectedIndex = chosen;
  select.onchange = () => view.set({ [choice]: select.selectedIndex });
  return chosen;
}

/** Offer things that have a `name` in a menu, and return the one that is chosen. */
function choose(view, part, things, options) {
  const names = things.map(({ name }) => name);
  return things[menu(view, part, names, options)];
}

/** Fill a table. The first entry of each row is its heading. */
function fillTable(table, headings, rows, chosen = -1) {
  const head = element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text)));
  const line = ([first, ...others], index) =>
    element(
      "tr",
      { className: index === chosen ? "chosen" : "" },
      element("th", { scope: "row" }, first),
      ...others.map((entry) => element("td", {}, ...[entry].flat())),
    );
  table.replaceChildren(element("thead", {}, head), element("tbody", {}, ...rows.map(line)));
}

function nameList(heading, lines) {
  const box = element("div", { className: "names", tabIndex: 0 });
  for (let start = 0; start < lines.length; start += LINES_IN_CHUNK) {
    const chunk = lines.slice(start, start + LINES_IN_CHUNK);
    const style = `height: ${LINE_HEIGHT * chunk.length}px`;
    box.append(element("pre", { style }, chunk.join("\n") + "\n"));
  }
  return element("div", {}, element("h4", {}, ...heading), box);
}
