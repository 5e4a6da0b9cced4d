// Chooses one of any number of labels, by keyboard or by mouse.
import { $, showDialog } from "./common.js";

const [dialog, filter, list] = [$("picker"), $("filter"), $("choices")];
const MOST_SHOWN = 200;
const UNKNOWN = { id: null, name: "None of these, or not sure" };

const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();

function matching(labels, query) {
  if (!query) return [UNKNOWN, ...labels];
  const rank = ({ folded }) => (folded === query ? 0 : folded.startsWith(query) ? 1 : 2);
  return labels.filter(({ folded }) => folded.includes(query)).sort((a, b) => rank(a) - rank(b));
}

// Resolves to a label's id, to null for "not sure", or to undefined if it is cancelled.
// If any answer `isFree` to be right, one that is not listed resolves to { typed }.
export function pickLabel(names, current, isFree = false) {
  const labels = names
    .map((name, id) => ({ id, name, folded: fold(name) }))
    .filter(({ id }) => id !== current);
  let shown = [];
  let active = 0;

  return showDialog(dialog, (choose) => {
    function highlight(position) {
      active = (position + shown.length) % shown.length;
      [...list.children].forEach((option, each) => (option.ariaSelected = each === active));
      list.children[active]?.scrollIntoView({ block: "nearest" });
      filter.setAttribute("aria-activedescendant", `choice-${active}`);
    }

    filter.oninput = () => {
      shown = matching(labels, fold(filter.value)).slice(0, MOST_SHOWN);
      const typed = filter.value.trim();
      // First, or Enter would save 120 for a typed 12.
      if (isFree && typed && !names.includes(typed)) shown.unshift({ id: { typed }, name: typed });
      const options = shown.map((label, position) =>
        Object.assign(document.createElement("li"), {
          id: `choice-${position}`,
          role: "option",
          textContent: label.name,
          onclick: () => choose(label.id),
        }),
      );
      list.replaceChildren(...options);
      highlight(0);
    };
    filter.onkeydown = (event) => {
      // A W that is still held down must not land in the search.
      if (event.repeat && event.key.length === 1) event.preventDefault();
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (event.isComposing || !(step || event.key === "Enter")) return;
      event.preventDefault();
      if (step) highlight(active + step);
      else if (shown.length) choose(shown[active].id);
    };
    // The search keeps the focus, so that the keys still work after a stray click.
    dialog.onmousedown = (event) => event.target === filter || event.preventDefault();

    filter.value = "";
    filter.oninput();
  });
}
