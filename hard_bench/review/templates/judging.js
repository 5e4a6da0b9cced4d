// What the pages that show one example after another have in common: saving a verdict, undo and
// redo, reopening an example from the history, and shortcuts.
import { $, ask, element, follow, run, settings, start } from "./common.js";
import { pickFromHistory } from "./history.js";

// The server's last answer. Its `item` is on show.
export let view = null;

let page = null;
// What Undo took back in this tab, as { item, given }.
let redoable = [];

const panes = () => [...$("example").querySelectorAll("p")];
const isLong = (pane) => pane.clientHeight < pane.scrollHeight - 4;
const isCut = (pane) => pane.scrollTop + pane.clientHeight < pane.scrollHeight - 4;

// Each text scrolls on its own, so that a long one cannot push the other out of sight.
export function paneOf(parts, heading) {
  const [block, pane] = [document.createElement("div"), element("p", "")];
  const more = element("button", "More ↓", "more");
  more.onclick = () => pane.scrollBy(0, 0.75 * pane.clientHeight);
  pane.onscroll = () => (more.hidden = !isCut(pane));
  pane.append(...parts);
  block.append(...(heading ? [element("h2", heading)] : []), pane, more);
  return block;
}

export const textsOf = ({ texts }) =>
  texts.map(([name, text]) => paneOf([text], texts.length > 1 && name));

function fitTexts() {
  $("example").classList.remove("long");
  $("example").classList.toggle("long", panes().some(isLong));
  for (const pane of panes()) pane.onscroll?.();
}

const statement = (item, given) => `${page.nameOf(item)} is ${page.wordsOf(given)}`;

function showProgress(next) {
  $("bar").value = next.left ? next.judged / (next.judged + next.left) : 1;
  $("counts").textContent = `${next.judged} judged, ${next.left} to go`;
  page.drawProgress(next);
}

async function show(next, status = null, isReopened = false) {
  const { item, last } = next;
  // An image is loaded first, so that it never stands beside another row's label.
  $("example").replaceChildren(...(item ? await page.exampleOf(item) : []));
  if (next.reviewer !== view?.reviewer) redoable = [];
  view = next;
  $("item").hidden = !item;
  $("done").hidden = Boolean(item);
  $("reopened").hidden = !(isReopened || item?.given);
  $("given").textContent = item?.given ? `You said: ${page.wordsOf(item.given)}` : "Not judged yet";
  $("last").textContent =
    status ?? (last ? `Your last verdict: ${statement(last, last.answers[0])}.` : "");
  showProgress(view);
  page.drawItem?.(item);
  fitTexts();
}

// The page stays busy for a moment, so that a second press, click or tap judges no unseen row.
async function showUnseen(next, status) {
  await show(next, status);
  if (!next.item) return;
  $("item").classList.add("fresh");
  await new Promise((resolve) => setTimeout(resolve, settings.glance_ms));
  $("item").classList.remove("fresh");
}

// An example that is on show must stay, or a key would judge another.
async function catchUp(next) {
  if (view && (view.item || !next.item)) showProgress(next);
  else await run(() => showUnseen(next));
}

// The server answers once the verdict is on disk. Until then the example stays.
function save(item, given, extra = {}) {
  return ask(page.paths.save, { ...page.targetOf(item), verdict: "undone", ...given, ...extra });
}

export async function giveVerdict(verdict, label = null) {
  const item = view?.item;
  if (!item) return;
  const given = { verdict, label };
  const next = await save(item, given);
  redoable = [];
  await showUnseen(next, `${item.given ? "Changed" : "Saved"}: ${statement(item, given)}.`);
}

// The server finds the last change in the log, so that Undo outlasts a reload and a restart.
async function undo() {
  const item = view?.last;
  if (!item) return ($("last").textContent = "There is nothing to undo.");
  const [given, before] = item.answers;
  const next = await save(item, before, { show: page.keyOf(item), restored: Boolean(before) });
  redoable.push({ item, given });
  const restored = before ? ` It is ${page.wordsOf(before)} again.` : "";
  await show(next, `Withdrawn: ${statement(item, given)}.${restored}`);
}

async function redo() {
  const change = redoable.at(-1);
  if (!change) return ($("last").textContent = "There is nothing to redo.");
  const next = await save(change.item, change.given);
  redoable.pop();
  await showUnseen(next, `Saved again: ${statement(change.item, change.given)}.`);
}

async function reopen() {
  const key = await pickFromHistory(page.paths.history, page.wordsOf);
  if (key !== undefined) await show(await ask(page.paths.view, { show: key }), null, true);
}

async function backToQueue() {
  if (!$("reopened").hidden) await show(await ask(page.paths.view, {}));
}

function shortcutOf(event) {
  // On a keyboard with another alphabet, or with signs over its digits, the key's place counts.
  const byPlace = /^[^\p{ASCII}]$/u.test(event.key) || event.code.startsWith("Digit");
  const key = (byPlace ? event.code.replace(/Key|Digit/, "") : event.key).toLowerCase();
  if (!(event.ctrlKey || event.metaKey)) return key;
  if (key === "z") return event.shiftKey ? "r" : "u";
  return key === "y" && event.ctrlKey ? "r" : "";
}

// `own` has the page's `paths` and `actions`, and says how to draw, name and address an example.
export function startJudging(own) {
  page = own;
  const shared = { u: undo, r: redo, h: reopen, escape: backToQueue };
  const actions = start(page.paths.view, show, { ...page.actions, ...shared });
  follow(catchUp, () => ({ show: view?.item ? page.keyOf(view.item) : null }));
  new ResizeObserver(fitTexts).observe($("example"));
  document.addEventListener("keydown", (event) => {
    if (document.querySelector("dialog[open]") || event.altKey) return;
    const scroll = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (scroll && panes().some(isLong)) {
      event.preventDefault();
      for (const pane of panes()) pane.scrollBy(0, scroll * 48);
    }
    const key = shortcutOf(event);
    if (!Object.hasOwn(actions, key)) return;
    event.preventDefault();
    if (!event.repeat) run(actions[key]);
  });
}
