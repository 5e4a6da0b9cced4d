// The page on which labels, chats and answer keys are checked.
import { $, ask, changeSession, element, run, session, settings, showDialog } from "./common.js";
import { giveVerdict, paneOf, startJudging, textsOf, view } from "./judging.js";
import { pickLabel } from "./picker.js";

const { subject } = settings;
const ORDERS = {
  ...(settings.suspects && {
    suspects: subject === "labels" ? "Likely mislabels first" : "Suspects first",
  }),
  random: "Random order",
  second: "Second opinions",
};
const SMALL_IMAGE = 64;

const WORDS = {
  answers: { correct: "kept", wrong: "rejected" },
  keys: { correct: "kept", wrong: "dropped", ambiguous: "dropped" },
};

const labelOf = (label) => (typeof label === "number" ? settings.labels[label] : label);

function turnOf({ role, text, scored, reasoning, calls }) {
  const turn = element("span", "", scored ? "turn scored" : "turn");
  turn.append(element("small", scored ? `${role} · scored` : role));
  if (reasoning) turn.append(element("span", reasoning, "reasoning"));
  if (text) turn.append(element("span", text, role.startsWith("tool") ? "call" : ""));
  turn.append(...calls.map((call) => element("span", call, "call")));
  return turn;
}

function optionOf([text, count], item) {
  const isKey = text === labelOf(item.label);
  const option = element("span", "", isKey ? "turn scored" : "turn");
  const votes = count && `${count} of the ${item.models} best models`;
  option.append(element("small", [isKey && "the key", votes].filter(Boolean).join(" · ")));
  option.append(element("span", text));
  return option;
}

async function exampleOf(item) {
  if (item.turns) return [paneOf(item.turns.map(turnOf))];
  if (item.options) {
    return [paneOf([item.texts[0][1]]), paneOf(item.options.map((each) => optionOf(each, item)))];
  }
  if (!settings.images) return textsOf(item);
  const image = Object.assign(new Image(), { src: `image/${item.row}`, alt: `Row ${item.row}` });
  try {
    await image.decode();
  } catch {
    return [element("p", "This image cannot be read. Reload the page to try again.")];
  }
  image.classList.toggle("small", image.naturalWidth <= SMALL_IMAGE);
  image.onclick = () => run(enlarge);
  return [image];
}

function enlarge() {
  if (!view?.item || !settings.images) return;
  const image = $("example").querySelector("img")?.cloneNode() ?? new Image();
  image.src = `enlarged/${view.item.row}`;
  // The point that is clicked comes to the middle.
  image.onclick = ({ offsetX, offsetY }) => {
    const [x, y] = [offsetX / image.width, offsetY / image.height];
    image.classList.toggle("closer");
    const { clientWidth, clientHeight } = $("viewer");
    $("viewer").scrollTo(x * image.width - clientWidth / 2, y * image.height - clientHeight / 2);
  };
  $("viewer").replaceChildren(image);
  return showDialog($("enlarged"), () => {});
}

function drawItem(item) {
  const ownId = item?.own_id && `${settings.id_column} ${item.own_id}`;
  const origin = [ownId, item?.place, item?.held_out && "held out"];
  $("row").textContent = item?.row;
  $("label").textContent = labelOf(item?.label);
  $("origin").textContent = origin.filter(Boolean).join(" · ");
  const ifd = item?.ifd && `IFD ${item.ifd.toFixed(2)}`;
  $("guess").textContent = item?.ifd >= 1 ? `Its prompt does not help the model (${ifd})` : ifd;
  $("order").textContent = ORDERS[session.order];
}

async function markWrong() {
  const item = view?.item;
  if (!item) return;
  const label =
    settings.labels.length === 2 ? 1 - item.label : await pickLabel(settings.labels, item.label);
  if (label !== undefined) await giveVerdict("wrong", label);
}

async function correctKey() {
  const item = view?.item;
  if (!item) return;
  const names = item.options.map(([text]) => text);
  const picked = await pickLabel(names, names.indexOf(labelOf(item.label)), item.free);
  if (picked === null) await giveVerdict("ambiguous");
  else if (picked !== undefined) await giveVerdict("wrong", picked.typed ?? names[picked]);
}

async function showGuess() {
  if (!view?.item || !settings.suspects) return;
  const { label, probability } = await ask(`guess/${view.item.row}`);
  const percent = Math.round(100 * probability);
  $("guess").textContent = `The model guesses ${settings.labels[label]} (${percent}%)`;
}

function nextOrder() {
  const names = Object.keys(ORDERS);
  return changeSession({ order: names[(names.indexOf(session.order) + 1) % names.length] });
}

async function edit() {
  if (!view?.item || settings.images) return;
  if (view.item.held_out) throw new Error("This row is held out, so training gets no copy of it.");
  location.assign(`write?row=${view.item.row}`);
  // The page stays busy, so that what is typed before the next one shows is no verdict.
  await new Promise(() => {});
}

const say = (verdict) => () => giveVerdict(verdict);
const ACTIONS = {
  labels: { c: say("correct"), w: markWrong, a: say("ambiguous"), g: showGuess, e: edit, z: enlarge },
  answers: { k: say("correct"), x: say("wrong") },
  keys: { k: say("correct"), c: correctKey, d: say("ambiguous") },
};

// A stored order can be one that this server does not have.
if (!Object.hasOwn(ORDERS, session.order)) session.order = Object.keys(ORDERS)[0];
$("order").textContent = ORDERS[session.order];
startJudging({
  paths: { view: "next", save: "verdict", history: "history" },
  exampleOf,
  drawItem,
  drawProgress: ({ summary }) => ($("summary").textContent = summary.join(" ")),
  keyOf: ({ row }) => row,
  targetOf: ({ row, content }) => ({ row, content }),
  nameOf: ({ row }) => `row ${row}`,
  wordsOf: ({ verdict, label }) =>
    label === null
      ? (WORDS[subject]?.[verdict] ?? verdict)
      : `${verdict}, should be ${labelOf(label)}`,
  actions: { ...ACTIONS[subject], o: nextOrder },
});
