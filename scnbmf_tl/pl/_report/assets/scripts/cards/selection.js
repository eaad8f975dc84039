// Which genes and cells make up a bicluster.
//
// A rule in the menu picks members, and the slider then cuts within them. Only under the
// threshold rule is the slider a threshold.

const N_TOP_MARKERS = 50;
const START_PERCENT = 50;

/** Return each cell's total over the factors, or NaN if it wasn't fitted. */
function cellTotals(fit) {
  const total = (cell) => sum(fit.factors.map(({ cells }) => weightOf(cells, cell)));
  return (fit.totals ??= Float32Array.from(fit.used, (isUsed, cell) =>
    isUsed ? total(cell) : NaN,
  ));
}

/** Return the share of each cell's total that is one factor's. Unlike usage, it ignores depth. */
function cellShares(fit, factor) {
  const share = (total, cell) => (total === 0 ? 0 : weightOf(factor.cells, cell) / total);
  return (factor.shares ??= cellTotals(fit).map(share));
}

function cellsByShare(fit, factor) {
  const shares = cellShares(fit, factor);
  return (factor.order ??= range(shares.length)
    .filter((cell) => fit.used[cell])
    .sort((a, b) => shares[b] - shares[a]));
}

/** List the rules for "genes" or for "cells". The page opens with the first that picks any. */
function rulesFor(fit, number, side) {
  const factor = fit.factors[number];
  const { labels, codes } = fit.largest;
  const stored = fit.rules && {
    name: `The stored rule: ${fit.rules[side]}`,
    tag: "stored",
    has: (item) => factor[side].stored[item],
  };
  const plain = {
    genes: { name: "Rank as a marker", tag: "markers", has: () => true, start: N_TOP_MARKERS },
    cells: {
      name: `This being their largest ${fit.word}`,
      tag: "largest",
      has: (cell) => labels[codes[cell]] === String(number),
    },
  }[side];
  const threshold = { name: "Weight above a threshold", tag: "threshold" };
  return [stored, plain, threshold].filter(Boolean);
}

const choiceNames = (fit, number, side) => {
  const stem = `${fit.key}.${number}.${side}`;
  return { rule: `${stem}.rule`, amount: (tag) => `${stem}.${tag}` };
};

function showSlider(view, side, { choice, label, least, most, start }) {
  const value = clamp(view.get(choice, most, start), least, most);
  view.part(`${side}-label`).textContent = label;
  for (const input of [view.part(`${side}-slider`), view.part(`${side}-number`)]) {
    Object.assign(input, { min: least, max: most, value, disabled: least === most });
    const apply = () =>
      view.set({ [choice]: clamp(Math.round(input.valueAsNumber) || 0, least, most) });
    // A number isn't applied while it is being typed.
    input[input.type === "range" ? "oninput" : "onchange"] = apply;
  }
  return value;
}

/** Show one side's controls. Return its `members` in order, and the choice as `words` and `tag`. */
function select(view, fit, number, side) {
  const factor = fit.factors[number];
  const names = choiceNames(fit, number, side);
  const order = side === "genes" ? Array.from(factor.ranking) : cellsByShare(fit, factor);
  const rules = rulesFor(fit, number, side);
  const isEmpty = ({ has }) => has && !order.some(has);
  const labels = rules.map((rule) => rule.name + (isEmpty(rule) ? " (picks none)" : ""));
  const fallback = rules.findIndex((rule) => !isEmpty(rule));
  const rule = rules[menu(view, `${side}-rule`, labels, { choice: names.rule, fallback })];
  const choice = names.amount(rule.tag);

  if (!rule.has) {
    const label = "Least % of the largest weight";
    const least = showSlider(view, side, {
      choice,
      label,
      least: 0,
      most: 100,
      start: START_PERCENT,
    });
    const members = order.filter((item) => reaches(factor[side], item, least));
    return {
      members,
      words: `a weight of at least ${least}% of the largest`,
      tag: `threshold${least}`,
    };
  }
  const all = order.filter(rule.has);
  const limits = {
    least: Math.min(all.length, 1),
    most: all.length,
    start: Math.min(rule.start ?? Infinity, all.length),
  };
  const kept = showSlider(view, side, {
    choice,
    label: `Of its ${whole(all.length)}, keep the top`,
    ...limits,
  });
  const [isCut, words] = [kept < all.length, rule.name[0].toLowerCase() + rule.name.slice(1)];
  return {
    members: all.slice(0, kept),
    words: isCut ? `${words}, cut to the top ${whole(kept)}` : words,
    tag: isCut ? `${rule.tag}-top${kept}` : rule.tag,
  };
}

function resetSelection(view, fit, number) {
  const made = ["genes", "cells"].flatMap((side) => {
    const names = choiceNames(fit, number, side);
    return [names.rule, ...rulesFor(fit, number, side).map(({ tag }) => names.amount(tag))];
  });
  view.set(Object.fromEntries(made.map((name) => [name, null])));
}
