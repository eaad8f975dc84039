// The tabs. Each is drawn when it is first opened.

const SHOW = {
  batches: showBatchesTab,
  counts: showCountsTab,
  differential: showDifferentialTab,
  labels: showLabelsTab,
  programmes: showProgrammesTab,
  survey: showSurveyTab,
};
const sections = [...document.querySelectorAll("main > section")];
const tabButtons = [...document.querySelectorAll("nav button")];
const opened = new Set();

function openTab(chosen) {
  tabButtons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
  sections.forEach((section, index) => (section.hidden = index !== chosen));
  if (opened.has(chosen)) return;
  opened.add(chosen);
  SHOW[sections[chosen].dataset.kind]?.(openView(sections[chosen]), data.tabs[chosen]);
}

tabButtons.forEach((button, index) => {
  button.onclick = () => {
    keepChoice("tab", sections[index].id);
    openTab(index);
  };
});
for (const picture of document.querySelectorAll(".picture:has(img)")) {
  const { src, alt } = picture.querySelector("img");
  picture.querySelector("button").onclick = () =>
    savePng([picture.dataset.key, alt.replace("?", "")], src, 1);
}
openTab(
  Math.max(
    sections.findIndex(({ id }) => id === choices.get("tab")),
    0,
  ),
);
document.getElementById("loading").remove();
