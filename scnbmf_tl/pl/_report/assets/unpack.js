// Reads what `_packing.py` wrote: the length of some JSON, the JSON, and its arrays' bytes.

const ARRAY_TYPES = {
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  float32: Float32Array,
};

async function unpack(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const whole = await new Response(stream).arrayBuffer();
  const headEnd = 4 + new DataView(whole).getUint32(0, true);
  const body = whole.slice(headEnd);
  return JSON.parse(new TextDecoder().decode(whole.slice(4, headEnd)), (_, value) =>
    value?.array ? new ARRAY_TYPES[value.array](body, value.start, value.length) : value,
  );
}

const reaches = (side, item, percent) => side.levels[item] > (percent * side.steps) / 100;
const shareOfLargest = (side, item) => Math.max(side.levels[item] - 1, 0) / side.steps;

const data = await unpack(document.getElementById("data").textContent);
