// What all pages share: the reviewer's name, the server, and one action at a time.
// Data reaches a page through textContent and value alone, so markup in it stays text.
export const $ = (id) => document.getElementById(id);
export const settings = JSON.parse($("settings").textContent);

// What was chosen in this tab gives way to a new --reviewer or --order.
const storedAs = (name) => `${name} ${settings[name]}`;
const chosen = (name) => sessionStorage.getItem(storedAs(name));
export const session = { reviewer: chosen("reviewer"), order: chosen("order") ?? settings.order };

const FOLLOW_MS = 3000;
const DOUBLE_CLICK_MS = 400;
const DOUBLE_CLICK_PIXELS = 24;

let busy = false;
let begun = 0;
let page = null;
let lastClick = null;

export async function ask(path, body) {
  const sent = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...session, ...body }),
  };
  const query = new URLSearchParams({ mark: settings.mark });
  const response = await fetch(`${path}?${query}`, sent).catch(() => {
    throw new Error("The server does not answer. Start the command again, and open its address.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, dir: "auto", className });
}

export function showError(error) {
  $("error").textContent = error.message;
  $("error").hidden = false;
  $("error").scrollIntoView({ block: "nearest" });
}

export async function changeSession(changes) {
  const view = await ask(page.path, changes);
  Object.assign(session, changes);
  for (const name in changes) sessionStorage.setItem(storedAs(name), changes[name]);
  $("reviewer").textContent = view.reviewer;
  await page.show(view);
}

// Resolves to what the dialog's own code passes to `choose`. Esc, a `.cancel` button and a click
// beside the dialog give undefined.
export function showDialog(dialog, prepare) {
  return new Promise((resolve) => {
    function choose(value) {
      dialog.close();
      resolve(value);
    }

    // A drag that selects text may end beside the dialog.
    let beganBeside = false;
    dialog.onpointerdown = ({ clientX: x, clientY: y, target }) => {
      const { left, right, top, bottom } = dialog.getBoundingClientRect();
      beganBeside = target === dialog && (x < left || x > right || y < top || y > bottom);
    };
    dialog.onclick = ({ target }) => {
      if (target.closest(".cancel") || (target === dialog && beganBeside)) choose(undefined);
    };
    dialog.oncancel = () => resolve(undefined);
    dialog.showModal();
    prepare(choose);
  });
}

// --reviewer names the first browser that opens the page. One that came second once stays a guest,
// so that it does not take the name by being the quicker after a restart.
async function takeGivenName() {
  if (!settings.reviewer) return;
  localStorage.browser ??= crypto.randomUUID();
  const guest = storedAs("reviewer");
  const { own } = await ask("names", { browser: localStorage[guest] ? null : localStorage.browser });
  if (!own) localStorage[guest] = "guest";
  session.reviewer ??= own;
}

async function offerNames(choose) {
  const { known } = await ask("names", {}).catch(() => ({ known: [] }));
  const buttons = known.map((name) =>
    Object.assign(element("button", name), { type: "button", onclick: () => choose(name) }),
  );
  $("known").replaceChildren(...(known.length ? [element("p", "Or carry on as:")] : []), ...buttons);
}

async function askName() {
  const typed = await showDialog($("naming"), (choose) => {
    $("name").value = session.reviewer ?? "";
    $("name").select();
    $("known").replaceChildren();
    offerNames(choose);
    $("naming").onsubmit = (event) => {
      event.preventDefault();
      choose($("name").value);
    };
  });
  const reviewer = typed ?? session.reviewer;
  if (!reviewer) throw new Error("Your work needs a name. Give one under “Your name”.");
  await changeSession({ reviewer });
}

// A key that comes while another is at work is dropped: it would judge a row that nobody has seen.
export async function run(action, needsName = true) {
  if (busy) return;
  begun += 1;
  document.body.ariaBusy = busy = true;
  try {
    await (session.reviewer || !needsName ? action : askName)();
    $("error").hidden = true;
  } catch (error) {
    showError(error);
  } finally {
    document.body.ariaBusy = busy = false;
  }
}

// Shows what others do meanwhile. It takes no key away, and gives way to any action.
export async function follow(show, asked = () => ({})) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, FOLLOW_MS));
    if (busy || document.hidden || !session.reviewer) continue;
    const before = begun;
    // A server that has stopped is reported at the next action.
    const view = await ask(page.path, asked()).catch(() => null);
    if (view && begun === before) await show(view);
  }
}

// The second half of a double click would land on whatever the first has put under the pointer:
// the next row's button, a choice in a dialog, or a button behind one. Not every device counts
// clicks in `detail`, so their time and place count too.
function dropRepeatedClick(event) {
  // Keys click too, and a label passes its click on to its input.
  if (!event.detail || event.target.closest("label, input, select, textarea")) return;
  const earlier = lastClick ?? { timeStamp: -Infinity };
  const isSoon = event.timeStamp - earlier.timeStamp < DOUBLE_CLICK_MS;
  const moved = Math.hypot(event.clientX - earlier.clientX, event.clientY - earlier.clientY);
  lastClick = event;
  // Left with the focus, a verdict's button would take a later Space or Enter.
  event.target.closest("button[data-key]")?.blur();
  if (event.detail > 1 || (isSoon && moved < DOUBLE_CLICK_PIXELS)) drop(event);
}

// Enter clicks a button again and again while it is held.
function dropHeldEnter(event) {
  if (event.repeat && event.key === "Enter" && !event.target.closest("textarea")) drop(event);
}

function drop(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

// `path` gives the view that `show` takes. Returns what each `data-key` button does.
export function start(path, show, ownActions = {}) {
  const actions = { ...ownActions, n: askName };
  page = { path, show };
  for (const button of document.querySelectorAll("button[data-key]")) {
    button.addEventListener("click", () => run(actions[button.dataset.key]));
  }
  addEventListener("click", dropRepeatedClick, { capture: true });
  addEventListener("keydown", dropHeldEnter, { capture: true });
  // The Back button can bring a page back as it was left, with an old view.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
  run(() => takeGivenName().then(() => (session.reviewer ? changeSession({}) : askName())), false);
  return actions;
}
