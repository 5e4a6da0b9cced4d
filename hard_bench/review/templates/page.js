// The page on which labels are checked.
import { $, ask, changeSession, element, run, session, settings, showDialog } from "./common.js";
import { giveVerdict, startJudging, textsOf, view } from "./judging.js";
import { pickLabel } from "./picker.js";

const ORDERS = {
  ...(settings.suspects && { suspects: "Likely mislabels first" }),
  random: "Random order",
  second: "Second opinions",
};
const SMALL_IMAGE = 64;

async function exampleOf(item) {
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
  $("label").textContent = settings.labels[item?.label];
  $("origin").textContent = origin.filter(Boolean).join(" · ");
  $("guess").textContent = "";
  $("order").textContent = ORDERS[session.order];
}

async function markWrong() {
  const item = view?.item;
  if (!item) return;
  const label =
    settings.labels.length === 2 ? 1 - item.label : await pickLabel(settings.labels, item.label);
  if (label !== undefined) await giveVerdict("wrong", label);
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

// A stored order can be one that this server does not have.
if (!Object.hasOwn(ORDERS, session.order)) session.order = settings.order;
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
    label === null ? verdict : `${verdict}, should be ${settings.labels[label]}`,
  actions: {
    c: () => giveVerdict("correct"),
    w: markWrong,
    a: () => giveVerdict("ambiguous"),
    g: showGuess,
    e: edit,
    z: enlarge,
    o: nextOrder,
  },
});
