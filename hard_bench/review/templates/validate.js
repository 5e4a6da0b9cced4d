// The page on which other writers' examples get a label, blind.
import { $, settings } from "./common.js";
import { giveVerdict, startJudging, textsOf, view } from "./judging.js";
import { pickLabel } from "./picker.js";

const LONGEST_QUOTE = 40;

function whyEmpty({ own, obstacle }) {
  if (!own) return obstacle ?? "Other writers’ examples come here when they fool the model.";
  const wait = own === 1 ? "1 example of yours waits" : `${own} examples of yours wait`;
  return `${wait} for another reviewer. Writers cannot validate their own.`;
}

function quoted({ texts }) {
  const letters = [...texts[0][1]];
  return `“${letters.slice(0, LONGEST_QUOTE).join("")}${letters[LONGEST_QUOTE] ? "…" : ""}”`;
}

async function choose() {
  if (!view?.item) return;
  const label = await pickLabel(settings.labels);
  if (label !== undefined) await giveVerdict(label === null ? "ambiguous" : "labelled", label);
}

const byDigit = settings.labels.map((_, id) => [id + 1, () => giveVerdict("labelled", id)]);
startJudging({
  paths: { view: "validate/view", save: "validate/check", history: "validate/history" },
  exampleOf: textsOf,
  drawProgress: (next) => ($("why").textContent = whyEmpty(next)),
  keyOf: ({ example }) => example,
  targetOf: ({ example }) => ({ example }),
  nameOf: quoted,
  wordsOf: ({ verdict, label }) => settings.labels[label] ?? verdict,
  actions: {
    ...(document.querySelector("[data-key=l]") ? { l: choose } : Object.fromEntries(byDigit)),
    a: () => giveVerdict("ambiguous"),
  },
});
