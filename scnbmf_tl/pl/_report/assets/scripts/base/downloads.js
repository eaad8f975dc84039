// Tables and figures as files. A file's name is made of the choices that led to it.

const PNG_SCALE = 3;
const LONGEST_NAME_PART = 40;

function save(blob, nameParts, extension) {
  const safe = (part) =>
    String(part)
      .replace(/[^\p{L}\p{N}_.+]+/gu, "-")
      .slice(0, LONGEST_NAME_PART);
  const href = URL.createObjectURL(blob);
  element("a", { href, download: `${nameParts.map(safe).join("_")}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function csvEntry(value) {
  if (typeof value !== "string") return value === null || Number.isNaN(value) ? "" : value;
  // The apostrophe keeps a spreadsheet from running a name as a formula.
  return `"${value.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
}

function saveTable(nameParts, rows) {
  const lines = rows.map((row) => row.map(csvEntry).join() + "\r\n");
  // Without a byte order mark Excel doesn't read UTF-8.
  save(new Blob(["\ufeff", lines.join("")], { type: "text/csv" }), nameParts, "csv");
}

// A symbol may stand for several genes, so tables give the id beside it.
const geneHeadings = ({ geneIds } = data) => (geneIds ? ["gene", "gene_id"] : ["gene"]);
const geneEntries = (gene, { genes, geneIds } = data) =>
  geneIds ? [genes[gene], geneIds[gene]] : [genes[gene]];

const svgSource = (svg) => new XMLSerializer().serializeToString(svg);

function saveSvg(nameParts, svg) {
  save(new Blob([svgSource(svg)], { type: "image/svg+xml" }), nameParts, "svg");
}

async function savePng(nameParts, source, scale = PNG_SCALE) {
  const image = element("img", { src: source });
  await image.decode();
  const canvas = element("canvas", { width: scale * image.width, height: scale * image.height });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.toBlob((blob) => save(blob, nameParts, "png"));
}
