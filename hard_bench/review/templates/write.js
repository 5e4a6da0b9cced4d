// The page on which examples are written. It has no one-key shortcuts: every letter is text.
import { $, ask, element, follow, run, settings, showError, start } from "./common.js";

const form = $("draft");
const boxes = [...form.querySelectorAll("textarea")];
const MOST_BARS = 5;
// Laying out megabytes in a text box freezes the tab.
const LONGEST_PASTE = 100_000;

let edited = null;
// Whether the boxes hold only a row or a try, which the server has too.
let isStored = false;
// The drafts that gave way to a row from the Review page.
let aside = [];
let model = null;
let writer = null;
let listed = null;

// Each writer has their own, because the next one may come to validate the last one's example.
const draftKey = () => `draft ${settings.mark} ${writer}`;

function fill(draft) {
  form.reset();
  boxes.forEach((box, column) => (box.value = draft.texts[column] ?? ""));
  form.elements.label.value = draft.label;
  edited = draft.edited;
  isStored = draft.isStored;
  $("answer").hidden = true;
  $("aside").replaceChildren(...aside.map(asideLineOf));
  $("aside-title").hidden = !aside.length;
  keepDraft();
}

function currentDraft() {
  const texts = boxes.map((box) => box.value);
  return { texts, label: form.elements.label.value, edited, isStored };
}

// Drafts outlast a reload, and a visit to another page.
function keepDraft() {
  // Clearing the text, or typing over all of it, leaves nothing of the row.
  if (currentDraft().texts.join("").length <= 1) edited = null;
  const source = edited && `row ${edited.row}, which is labelled ${settings.labels[edited.label]}`;
  $("editing").textContent = `This began as ${source}. The row itself stays as it is.`;
  $("editing").hidden = !edited;
  sessionStorage.setItem(draftKey(), JSON.stringify({ ...currentDraft(), aside }));
}

// What is in the boxes is set aside first, unless nothing would be lost with it.
function switchTo(draft) {
  const current = currentDraft();
  aside = aside.filter((each) => each !== draft);
  if (!isStored && current.texts.join("").trim()) aside.unshift(current);
  fill(draft);
}

function asideLineOf(draft) {
  const [line, about] = [document.createElement("li"), document.createElement("div")];
  const button = element("button", "Continue", "quiet");
  button.onclick = () =>
    run(() => {
      switchTo(draft);
      boxes[0].focus();
    });
  about.append(...draft.texts.map((text) => element("p", text)));
  line.append(about, button);
  return line;
}

async function openDraft() {
  const row = new URLSearchParams(location.search).get("row");
  const kept = JSON.parse(sessionStorage.getItem(draftKey())) ?? { texts: [], label: "" };
  aside = kept.aside ?? [];
  fill(kept);
  if (row === null) return;
  history.replaceState(null, "", "write");
  const { texts, label } = await ask(`row/${Number(row)}`);
  // An edit may change the true label, so the writer has to choose it.
  switchTo({ texts, label: "", edited: { row: Number(row), label }, isStored: true });
}

// The model loads while the first example is typed.
function showModel(next) {
  if (!next || (next.name === model?.name && next.round === model?.round)) return;
  const news = model ? "A new round has begun. " : "";
  const against = `${news}Try to fool round ${next.round}’s model, ${next.name}.`;
  const settle = () => model === next && ($("against").textContent = against);
  model = next;
  $("against").textContent = `${against} The model is loading.`;
  ask("write/prepare", {}).catch(showError).finally(settle);
}

function lineOf(tried) {
  const [line, about] = [document.createElement("li"), document.createElement("div")];
  const facts = `Round ${tried.round}. You said ${tried.label}, the model ${tried.guess}. `;
  const note = element("small", facts);
  note.append(element("strong", tried.status, tried.status.replace(" ", "-")));
  about.append(...tried.texts.map((text) => element("p", text)), note);
  const isWithdrawn = tried.status === "withdrawn";
  if (tried.held_by) {
    const limit = "A finished round never changes, so a withdrawal counts only after --restart.";
    note.append(`${isWithdrawn ? ", but round" : ". Round"} ${tried.held_by} holds it. ${limit}`);
  }
  const button = element("button", isWithdrawn ? "Restore" : "Withdraw", "quiet");
  const change = { example: tried.id, verdict: isWithdrawn ? "undone" : "withdrawn" };
  button.id = `try-${tried.id}`;
  button.onclick = () =>
    run(async () => {
      await show(await ask("write/withdraw", change));
      $("answer").hidden = true;
    });
  line.append(about, button);
  return line;
}

function showTries({ summary, tries }) {
  // Drawing them anew takes away a selection, and the focus.
  const state = JSON.stringify([summary, tries]);
  if (state === listed) return;
  listed = state;
  const focused = $("tries").querySelector(":focus");
  $("summary").replaceChildren(...summary.map((line) => element("p", line)));
  $("tries").replaceChildren(...tries.map(lineOf));
  $("tries-title").hidden = !tries.length;
  if (focused) $(focused.id)?.focus({ preventScroll: true });
}

async function show(view) {
  const isNew = writer !== view.reviewer;
  writer = view.reviewer;
  if (isNew) await openDraft();
  // Writing the same text again would take away a selection of its command.
  if ($("obstacle").textContent !== view.obstacle) $("obstacle").textContent = view.obstacle;
  $("obstacle").hidden = !view.obstacle;
  $("writing").hidden = !view.model;
  showTries(view);
  showModel(view.model);
  if (isNew) boxes[0].focus();
}

function showAnswer({ label, fooled, ranked }) {
  $("result").textContent = fooled ? "Fooled" : "Not fooled";
  $("result").className = fooled ? "fooled" : "";
  $("reason").textContent = fooled
    ? `The model says ${ranked[0][0]}. Another reviewer now has to validate your label.`
    : `The model says ${label} too. Change the text, and try again.`;
  const bars = ranked.filter(([name], place) => place < MOST_BARS || name === label);
  $("probabilities").replaceChildren(
    ...bars.flatMap(([name, value]) => [
      element(name === label ? "strong" : "span", name),
      Object.assign(document.createElement("progress"), { value, ariaHidden: true }),
      element("span", `${(100 * value).toFixed(1)}%`, "share"),
    ]),
  );
  $("answer").hidden = false;
  $("answer").scrollIntoView({ block: "nearest" });
}

async function submit() {
  const label = form.elements.label.value;
  const texts = boxes.map((box) => box.value);
  // If the same text is sent again and refused, its answer still holds.
  if ($("answer").classList.contains("old")) $("answer").hidden = true;
  if (label === "") throw new Error("Choose the example’s true label.");
  const view = await ask("write/try", { texts, label: Number(label), edited_row: edited?.row });
  await show(view);
  showAnswer(view.answer);
  isStored = boxes.every((box, column) => box.value === texts[column]);
  $("answer").classList.toggle("old", !isStored);
  keepDraft();
}

form.onsubmit = (event) => {
  event.preventDefault();
  run(submit);
};
form.addEventListener("beforeinput", (event) => {
  const length = event.data?.length ?? 0;
  if (length <= LONGEST_PASTE) return;
  event.preventDefault();
  showError(new Error(`That has ${length.toLocaleString("en")} characters. Paste a shorter part.`));
});
form.oninput = () => {
  $("answer").classList.add("old");
  isStored = false;
  keepDraft();
};
document.onkeydown = (event) => {
  if ($("naming").open || $("writing").hidden) return;
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || event.isComposing) return;
  event.preventDefault();
  if (!event.repeat) form.requestSubmit();
};

start("write/view", show);
follow(show);
