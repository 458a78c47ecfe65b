import { ask, element, say } from "./common.js";
import { showProgress } from "./progress.js";
import { REACTION_TIME, isShown, isTooEarly, loadAhead, stepSlice, view } from "./question.js";

const KEYS = "123456789abcdefghijklmnopqrstuvwxyz";
const post = (address, action = {}) => ask(address, JSON.stringify(action));
const named = (labels) => labels.join(", ") || "no finding";

let state = null;
let scan = null;
let ticked = new Set();
let busy = false;
let review = null; // while doubtful labels are reviewed, the scans still to come
let awaitsReport = false;
let lastEnter = -Infinity;
const done = []; // this tab's answers and skips, for undo, each with the scan and the review as they were before it

/** One action at a time. */
async function act(work) {
  if (busy) return;
  busy = true;
  say("error", "");
  say("early", "");
  try {
    await work();
  } catch (error) {
    say("error", error.message);
  }
  element("undo").disabled = !done.length;
  busy = false;
}

/** Act on a key or a click that speaks of the scan, unless the scan had not been seen by then. */
function respond(event, work) {
  if (!scan) return;
  if (!busy && !isTooEarly(event)) return act(work);
  say("early", "A press came before this scan could be seen, and was not counted.");
}

/** The record of an action on this scan. It is made before the request, which may arrive though its reply does not. */
function action() {
  if (done.at(-1)?.scan !== scan) done.push({ id: crypto.randomUUID(), scan, review });
  return { id: done.at(-1).id, scan: scan.id, version: scan.version };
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
  const next = review?.length ? { ...reply, scan: await ask(`scans/${review[0]}`) } : (reply ?? (await ask("next")));
  review = review?.length ? review.slice(1) : null;
  await show(next);
}

/** `labels` is null for a scan that cannot be graded. The page moves on only once the answer is on disk. */
async function answer(labels) {
  if (!isShown()) throw new Error(`Cannot show ${scan.name}. Skip it.`);
  const reply = await post("answer", { ...action(), labels }).catch((error) => {
    throw new Error(`Not saved. ${error.message}`);
  });
  if (reply.refusal) {
    say("last", "");
    await moveOn(reply);
    throw new Error(`Not saved. ${reply.refusal}`);
  }
  const agrees = reply.guess?.length === labels?.length && reply.guess?.every((name) => labels.includes(name));
  const guess = !reply.guess ? "" : agrees ? " The model agreed." : ` The model had guessed ${named(reply.guess)}.`;
  const which = scan.slices.length > 1 ? `slice ${scan.slices.indexOf(scan.id) + 1}` : "the last scan";
  say("last", `Saved ${which} as ${labels ? named(labels) : "not gradable"}.${guess}`);
  await moveOn(reply);
}

async function skip() {
  const skipping = action();
  const reply = review ? undefined : await post("skip", skipping);
  say("last", review ? "Kept the last label." : "Skipped the last scan.");
  await moveOn(reply);
}

/** The record goes only once the server has replied, so that after a failure the same action is tried again. */
async function undo() {
  const last = done.at(-1);
  if (!last) return;
  const reply = await post("undo", { id: last.id, scan: last.scan.id });
  done.pop();
  if (reply.scan.version !== last.scan.version) {
    say("last", "");
    throw new Error("Nothing was taken back. That scan has been answered in another tab, and that answer stands.");
  }
  review = last.review;
  say("last", "Taken back. Here is that scan again.");
  await show(reply);
}

async function choose(name) {
  if (!state.checklist) return answer([name]);
  if (!ticked.delete(name)) ticked.add(name);
  showNames();
}

async function toggleReview() {
  if (review) {
    review = null;
    return moveOn();
  }
  const { scans, checked, unchecked } = await ask("doubtful");
  const rest = unchecked ? ` It has not looked at the other ${unchecked} yet.` : "";
  const why = state.fault ? "" : " It must first read their scans, and needs at least four, with two different answers.";
  const verdict = `The model doubts ${scans.length || "none"} of the ${checked} training labels that it has checked.`;
  say("last", checked ? verdict + rest : `No model has looked at the labels yet.${why}`);
  if (!scans.length) return;
  review = scans;
  await moveOn();
}

function showNames() {
  const list = element("names");
  state.names.forEach(({ name, count }, position) => {
    if (!list.children[position]) {
      const button = list.appendChild(document.createElement("button"));
      button.append(...["kbd", "span", "small"].map((tag) => document.createElement(tag)));
      button.onclick = (event) => respond(event, () => choose(name));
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
  element("new-name").placeholder = element("new-name").ariaLabel = state.checklist ? "A new finding" : "A new class";
  element("save").hidden = !state.checklist;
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

const responses = { save: () => answer([...ticked]), cannot: () => answer(null), skip };
for (const [id, work] of Object.entries(responses)) element(id).onclick = (event) => respond(event, work);

const commands = {
  undo,
  doubtful: toggleReview,
  train: async () => {
    const reply = await post("train");
    awaitsReport = true;
    showState(reply.state);
  },
};
for (const [id, work] of Object.entries(commands)) element(id).onclick = () => act(work);

element("adding").onsubmit = (event) => {
  event.preventDefault();
  act(async () => {
    showState((await post("name", { name: element("new-name").value })).state);
    if (state.checklist) say("last", "The scans that you have labelled will come back, for the new finding.");
    element("adding").reset();
    document.activeElement.blur();
  });
};

// After a click, Space and Enter are the page's keys again, and do not press that button a second time.
document.onclick = ({ target, detail }) => detail && target.closest("button, summary")?.blur();
document.onpointerup = ({ target }) => target.type === "range" && target.blur();

document.onkeydown = (event) => {
  const { key, target } = event;
  // A held Enter would press a focused button again and again, and a double one goes on from the form to the scan.
  const doubled = key === "Enter" && (event.repeat || event.timeStamp - lastEnter < REACTION_TIME);
  if (key === "Enter") lastEnter = target.closest("form") ? event.timeStamp : -Infinity;
  if (doubled) return event.preventDefault();
  if (!state || event.ctrlKey || event.metaKey || event.altKey || target.closest("form")) return;
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step ? target.closest("input") : ["Enter", " "].includes(key) && target.closest("button, summary, a")) return;
  const name = key.length === 1 && state.names[KEYS.indexOf(key.toLowerCase())]?.name;
  const keys = { 0: responses.cannot, " ": skip, Enter: state.checklist && responses.save };
  const response = name ? () => choose(name) : keys[key];
  if (step || response || key === "Backspace") event.preventDefault();
  if (step) stepSlice(step);
  else if (event.repeat) return;
  else if (response) respond(event, response);
  else if (key === "Backspace") act(undo);
};

await act(moveOn);
// If the server has gone, the next action says so.
setInterval(() => ask("state").then((reply) => busy || showState(reply), () => {}), 1000);
