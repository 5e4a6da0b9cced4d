// The list of a review's examples with the reviewer's verdicts, from which one is reopened.
import { $, ask, element, settings, showDialog } from "./common.js";

const [dialog, list, filters] = [$("history"), $("lines"), $("filters")];
let requests = 0;

function lineOf(line, wordsOf, choose) {
  const [item, button] = [document.createElement("li"), document.createElement("button")];
  const isRow = line.facts.length > 0;
  const about = document.createElement("span");
  about.className = "about";
  about.append(...line.texts.map((text) => element("span", text, "text")));
  about.append(element("small", line.facts.join(" · ")));
  if (settings.images) {
    button.append(Object.assign(new Image(), { loading: "lazy", alt: "" }));
    button.firstChild.src = `thumbnail/${line.key}`;
  }
  const outcome = document.createElement("span");
  outcome.className = "outcome";
  if (isRow) outcome.append(element("span", settings.labels[line.label], "label"));
  const words = line.given ? wordsOf(line.given) : "not judged";
  outcome.append(element("small", words, `verdict ${line.given?.verdict ?? ""}`));
  button.append(about, outcome);
  button.onclick = () => choose(line.key);
  item.append(button);
  return item;
}

// Resolves to the key of the chosen example, or to undefined if the list is closed.
// The search and the filters stay as they were, so that one can work through what they find.
export function pickFromHistory(path, wordsOf) {
  return showDialog(dialog, (choose) => {
    async function load(start) {
      const request = ++requests;
      const { search, verdict, label } = Object.fromEntries(new FormData(filters));
      list.ariaBusy = true;
      const asked = { search, verdict, label: label ? Number(label) : null, start };
      const answer = await ask(path, asked).catch((error) => ({ error, lines: [] }));
      if (request !== requests) return;
      if (!start) list.replaceChildren();
      list.append(...answer.lines.map((line) => lineOf(line, wordsOf, choose)));
      $("found").textContent = answer.error?.message ?? `${answer.found} of ${answer.total}`;
      $("more").hidden = !(list.children.length < answer.found);
      list.ariaBusy = false;
    }

    filters.oninput = () => load(0);
    filters.onsubmit = (event) => event.preventDefault();
    $("more").onclick = () => load(list.children.length);
    list.replaceChildren();
    $("search").select();
    load(0);
  });
}

dialog.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const stops = [$("search"), ...list.querySelectorAll("button")];
  const at = stops.indexOf(event.target);
  // An H that is still held down must not land in the search.
  if (event.repeat && event.key.length === 1) event.preventDefault();
  if (at < 0 || event.isComposing) return;
  if (step) {
    event.preventDefault();
    stops[at + step]?.focus();
  } else if (event.key === "Enter" && at === 0 && list.ariaBusy === "false") {
    event.preventDefault();
    stops[1]?.click();
  }
});
