// The tabs. A section is drawn when it is first opened.

const SHOW = { embedding: showEmbedding, factors: showFactors, survey: showSurvey };
const sections = [...document.querySelectorAll("section")];
const tabs = [...document.querySelectorAll("nav button")];
const drawn = new Set();

function openTab(chosen) {
  press(tabs, chosen);
  sections.forEach((section, index) => (section.hidden = index !== chosen));
  if (!drawn.has(chosen)) {
    drawn.add(chosen);
    SHOW[sections[chosen].dataset.kind]?.(partsOf(sections[chosen]), data.sections[chosen]);
  }
}

tabs.forEach((tab, index) => (tab.onclick = () => openTab(index)));
openTab(0);
document.getElementById("loading").remove();
