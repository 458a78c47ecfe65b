import { ask, element, say } from "./common.js";
import { showProgress } from "./progress.js";
import { loadAhead, showsOwnSlice, stepSlice, view } from "./viewer.js";

const KEYS = "123456789abcdefghijklmnopqrstuvwxyz";
const post = (address, action = {}) => ask(address, JSON.stringify(action));
const named = (labels) => labels.join(", ") || "no finding";

let state = null;
let scan = null;
let ticked = new Set();
let busy = false;
let review = null; // while doubtful labels are reviewed, the scans still to come
let awaitsReport = false;
const done = []; // this tab's answers and skips, for undo

/** One action at a time, so that a key pressed too early cannot label a scan that nobody has seen. */
async function act(work) {
  if (busy) return;
  busy = true;
  say("error", "");
  try {
    await work();
  } catch (error) {
    say("error", error.message);
  }
  element("undo").disabled = !done.length;
  busy = false;
}

async function show(reply) {
  scan = reply.scan;
  ticked = new Set(scan?.labels);
  const labelled = scan && review && `Labelled ${named(scan.labels)}, which the model doubts. It may be the one that errs.`;
  say("review", labelled && `${labelled} Answer again, or skip to keep the label. ${review.length} more to come.`);
  element("doubtful").textContent = review ? "Stop reviewing" : "Review doubtful labels";
  showState(reply.state ?? state);
  await view(scan);
  ask("upcoming").then(loadAhead).catch(() => {}); // it only saves time
}

async function moveOn(reply) {
  if (review?.length) return show({ ...reply, scan: await ask(`scans/${review.shift()}`) });
  review = null;
  await show(reply ?? (await ask("next")));
}

/** `labels` is null for a scan that cannot be graded. The page moves on only once the answer is on disk. */
async function answer(labels) {
  if (!showsOwnSlice()) return;
  let reply;
  try {
    reply = await post("answer", { scan: scan.id, version: scan.version, labels });
  } catch (error) {
    const now = await ask(`scans/${scan.id}`).catch(() => scan);
    if (now.version !== scan.version) await moveOn();
    throw new Error(`Not saved. ${error.message}`);
  }
  done.push({ scan: scan.id, version: scan.version + 1 });
  const agrees = reply.guess?.length === labels?.length && reply.guess?.every((name) => labels.includes(name));
  const guess = !reply.guess ? "" : agrees ? " The model agreed." : ` The model had guessed ${named(reply.guess)}.`;
  say("last", `Saved the last scan as ${labels ? named(labels) : "not gradable"}.${guess}`);
  await moveOn(reply);
}

async function skip() {
  if (!scan) return;
  say("last", review ? "Kept the last label." : "Skipped the last scan.");
  if (review) return moveOn();
  const reply = await post("skip", { scan: scan.id });
  done.push({ scan: scan.id, version: scan.version });
  await show(reply);
}

async function undo() {
  if (!done.length) return;
  const reply = await post("undo", done.pop());
  const earlier = done.findLast((each) => each.scan === reply.scan.id);
  if (earlier) earlier.version = reply.scan.version;
  say("last", "Taken back. Here is that scan again.");
  await show(reply);
}

async function choose(name) {
  if (state.exclusive) return answer([name]);
  if (!ticked.delete(name)) ticked.add(name);
  showNames();
}

async function toggleReview() {
  review = review ? null : await ask("doubtful");
  if (review?.length === 0) say("last", "The model doubts none of the labels.");
  await moveOn();
}

function showNames() {
  const list = element("names");
  state.names.forEach(({ name, count }, position) => {
    if (!list.children[position]) {
      const button = list.appendChild(document.createElement("button"));
      button.append(...["kbd", "span", "small"].map((tag) => document.createElement(tag)));
      button.onclick = () => act(() => choose(name));
    }
    const button = list.children[position];
    [KEYS[position], name, count].forEach((text, part) => (button.children[part].textContent = text));
    button.setAttribute("aria-pressed", ticked.has(name));
  });
}

function showState(next) {
  state = next;
  const eye = { OD: " (right eye)", OS: " (left eye)" }[scan?.eye] ?? "";
  say("question", `What does this scan${eye} show?`);
  element("new-name").placeholder = element("new-name").ariaLabel = state.exclusive ? "A new class" : "A new finding";
  element("save").hidden = state.exclusive;
  showNames();
  showProgress(state);
  element("train").disabled = state.training;
  element("train").textContent = state.training ? "Training…" : "Train and open the report";
  element("trained").hidden = !state.run;
  say("run", state.run);
  say("training-fault", state.trainingFault);
  if (awaitsReport && state.run) {
    awaitsReport = false;
    // A browser blocks a new tab so long after the click. Nothing is lost by leaving, and Back returns here.
    if (!window.open("report", "report")) location.assign("report");
  }
}

const actions = {
  save: () => answer([...ticked]),
  cannot: () => answer(null),
  skip,
  undo,
  doubtful: toggleReview,
  train: async () => {
    const reply = await post("train");
    awaitsReport = true;
    showState(reply.state);
  },
};
for (const [id, action] of Object.entries(actions)) element(id).onclick = () => act(action);

element("adding").onsubmit = (event) => {
  event.preventDefault();
  act(async () => {
    showState((await post("name", { name: element("new-name").value })).state);
    if (!state.exclusive) say("last", "The scans that you have labelled will come back, for the new finding.");
    element("adding").reset();
    document.activeElement.blur();
  });
};

// After a click, Space and Enter are the page's keys again, and do not press that button a second time.
document.onclick = ({ target, detail }) => detail && target.closest("button, summary")?.blur();
document.onpointerup = ({ target }) => target.type === "range" && target.blur();

document.onkeydown = (event) => {
  const { key, target } = event;
  if (!state || event.ctrlKey || event.metaKey || event.altKey || target.closest("form")) return;
  if (target !== document.body && ["Enter", " ", "ArrowLeft", "ArrowRight"].includes(key)) return;
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  const name = key.length === 1 && state.names[KEYS.indexOf(key.toLowerCase())]?.name;
  const keys = { 0: actions.cannot, " ": skip, Backspace: undo, Enter: !state.exclusive && actions.save };
  const action = name ? () => choose(name) : keys[key];
  if (step || action) event.preventDefault();
  if (step) stepSlice(step);
  else if (action && !event.repeat) act(action);
};

await act(moveOn);
// If the server has gone, the next action says so.
setInterval(() => ask("state").then((reply) => busy || showState(reply), () => {}), 1000);
