// Small sums, and numbers and lists as they stand in a sentence.

const range = (length) => Array.from({ length }, (_, index) => index);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) =>
  values.reduce((most, value) => (value > most ? value : most), -Infinity);
const smallest = (values) =>
  values.reduce((least, value) => (value < least ? value : least), Infinity);
const median = (values) => Float32Array.from(values).sort()[values.length >> 1];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const positionsOf = (items) => new Map(Array.from(items, (item, position) => [item, position]));

const whole = (number) => number.toLocaleString("en");
const significant = (number, digits) => Number(number.toPrecision(digits));
const brief = (number) => (Number.isFinite(number) ? String(significant(number, 3)) : "none");
const signed = (number) =>
  (Math.abs(number) < 0.05 ? "" : number > 0 ? "+" : "−") + Math.abs(number).toFixed(1);
const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.0095 ? 1 : 0)}%`;
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const plural = (noun) => noun + (/(s|ch)$/.test(noun) ? "es" : "s");
const count = (number, noun) => `${whole(number)} ${number === 1 ? noun : plural(noun)}`;
const listed = (items) => new Intl.ListFormat("en-GB").format(items);

/** What the reader calls the rows of the data: cells or samples. */
const UNITS = plural(data.unit);
