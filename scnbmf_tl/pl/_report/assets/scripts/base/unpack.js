// Reads what `_packing.py` wrote: the length of some JSON, the JSON, and its arrays' bytes.

const ARRAY_TYPES = {
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  float32: Float32Array,
};
const GOLDEN_RATIO = 0x9e3779b1;

/** Rebuild an array that was stored as its values' first bytes, then their second, and so on. */
function readArray(body, { array, start, length }) {
  const values = new ARRAY_TYPES[array](length);
  const [bytes, width] = [new Uint8Array(values.buffer), values.BYTES_PER_ELEMENT];
  for (let byte = 0; byte < width; byte++) {
    for (let at = 0; at < length; at++) bytes[at * width + byte] = body[start + byte * length + at];
  }
  return values;
}

async function unpack(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const whole = await new Response(stream).arrayBuffer();
  const headEnd = 4 + new DataView(whole).getUint32(0, true);
  const body = new Uint8Array(whole, headEnd);
  const head = new TextDecoder().decode(whole.slice(4, headEnd));
  return JSON.parse(head, (_, value) => (value?.array ? readArray(body, value) : value));
}

const reaches = (side, item, percent) => side.levels[item] > (percent * side.steps) / 100;
const shareOfLargest = (side, item) => Math.max(side.levels[item] - 1, 0) / side.steps;
const weightOf = (side, item) => shareOfLargest(side, item) * side.largest;

/** Order positions so that the first few, however many, are spread evenly over them all. */
function spreadOut(positions) {
  const place = (position) => Math.imul(position + 1, GOLDEN_RATIO) >>> 0;
  return Array.from(positions).sort((a, b) => place(a) - place(b));
}

const data = await unpack(document.getElementById("data").textContent);
