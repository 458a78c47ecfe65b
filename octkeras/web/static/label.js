// The labelling page: what is asked next, and what each key and button does.
import { element, make, say } from "./common.js";
import { chooseGrader, editNames } from "./dialogs.js";
import { showCards, unsettled } from "./gallery.js";
import { confirmed, counted, get, named, paragraphs, post } from "./label_common.js";
import { agreementTexts, showProgress } from "./progress.js";
import * as question from "./question.js";

const KEYS = "123456789abcdefghijklmnopqrstuvwxyz";
const INSTEAD_OF_SKIP = { review: "Keep", compare: "Leave it", gallery: "Back" };

let state = null;
let scan = null; // null too while cards are shown
let view = "label"; // or the cards of "gallery" or "compare"
let walk = null; // scans that were picked: `{ from, card, rest }`, where `from` is "review" or the view to return to
let busy = false;
let awaitsReport = false;
let knownNames = null; // as this tab found them at its start, or has changed them or been told since
let lastEnter = -Infinity;
const done = []; // this tab's answers and skips, for undo, each with the scan and the walk as they were before it

/** One action at a time. */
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

/** Act on a key or a click that speaks of the scan, unless the scan had not been seen by then. */
function respond(event, work) {
  if (!scan) return;
  if (!busy && !question.isTooEarly(event)) return act(work);
  say("last", "A press came before this scan could be seen, and was not counted.");
}

/**
 * The record of an action on this scan. It is made before the request, which may arrive though its reply does not.
 * Until one `isSaved`, the next takes its place.
 */
function action(slices) {
  if (done.at(-1)?.scan !== scan || done.at(-1).isSaved) done.push({ id: crypto.randomUUID(), scan, walk, versions: {} });
  const versions = Object.fromEntries(slices.map(({ id, version }) => [id, version]));
  Object.assign(done.at(-1).versions, versions);
  return { id: done.at(-1).id, scan: scan.id, versions, settling: scan.settling, ...question.remarks() };
}

function notSaved(error) {
  say("last", "");
  throw new Error(`Not saved. ${error.message}`);
}

// What is on the screen

const names = () => state.names.map(({ name }) => name);

function setView(next) {
  view = next;
  const tab = walk && walk.from !== "review" ? walk.from : view;
  for (const name of ["label", "gallery", "compare"]) element(`to-${name}`).ariaPressed = name === tab;
  element("viewer").hidden = view !== "label";
  element("gallery").hidden = view === "label";
  document.body.dataset.view = view;
}

async function showScan(reply) {
  scan = reply.scan;
  setView("label");
  const shown = question.view(scan, walk?.card.scans);
  showState(reply.state ?? state);
  await shown;
  if (!walk) get("upcoming").then(question.loadAhead).catch(() => {}); // it only saves time
}

async function showGallery(kind) {
  const [{ cards, agreement }, next] = [await (kind === "compare" ? post : get)(kind), await get("state")];
  scan = walk = null;
  setView(kind);
  await question.view(null);
  showState(next);
  element("compared").replaceChildren(...paragraphs(agreement ? agreementTexts(agreement, state) : []));
  showCards(kind, cards, state, (card) => act(() => walkThrough([card], kind)));
}

/** Show the first of some cards' scans. After the last, the page returns to where they came from. */
async function walkThrough([card, ...rest], from) {
  if (!card && from !== "review") return showGallery(from);
  const reply = card ? { scan: await get(`scans/${card.id}`) } : await get("next");
  walk = card ? { from, card, rest } : null;
  await showScan(reply);
}

const backToLabelling = () => walkThrough([], "review");

function moveOn(reply) {
  if (!walk) return showScan(reply);
  if (reply) state = reply.state;
  return walkThrough(walk.rest, walk.from);
}

function purpose() {
  const more = walk?.rest.length ? ` ${walk.rest.length} more to come.` : "";
  if (scan.settling) return `Settle this: your answer is the one that is learned, and theirs are kept.${more}`;
  if (walk?.from === "review") return `The model doubts this label, and may itself err. Answer, or keep it.${more}`;
  if (walk) return "After your answer, the gallery returns.";
  return state.theirs && state.gradesTheirs ? `Blind second grading: ${counted(state.theirs, "scan")} to go.` : "";
}

function showAnswers() {
  if (!scan) return;
  const list = element("names");
  while (list.children.length > state.names.length) list.lastChild.remove();
  state.names.forEach(({ name, count }, position) => {
    const button = list.children[position] ?? list.appendChild(make("button"));
    if (!button.children.length) button.append(make("kbd"), make("span"), make("small"));
    [KEYS[position], name, count].forEach((text, part) => (button.children[part].textContent = text));
    button.onclick = (event) => respond(event, () => choose(name));
    button.ariaPressed = question.isTicked(name);
  });
  const { answered, labels } = question.onScreen();
  element("cannot").ariaPressed = answered && !labels;
  element("save").hidden = !state.checklist && !answered;
  element("save").lastChild.textContent = state.checklist ? "Save these findings" : "Save with the same label";
  element("skip").lastChild.textContent = INSTEAD_OF_SKIP[walk?.from] ?? "Skip";
  say("purpose", purpose());
}

function showState(next) {
  state = next;
  knownNames ??= names();
  say("grader", state.grader);
  say("edit-names", state.checklist ? "Edit findings" : "Edit classes");
  say("doubtful", walk?.from === "review" ? "Stop reviewing" : "Review doubtful labels");
  say("train", state.training ? "Training…" : "Train and open the report");
  say("training-fault", state.trainingFault);
  element("train").disabled = state.training;
  element("to-compare").hidden = state.graders.length < 2;
  showAnswers();
  showProgress(state);
  if (awaitsReport && state.run) {
    awaitsReport = false;
    // A browser may block a new tab so long after the click.
    element("report-ready").hidden = Boolean(window.open(element("report").href, "report"));
  }
}

// Answers

/** `labels` is null for a scan that cannot be graded. The page moves on only once the answer is on disk. */
async function answer(labels) {
  question.requireShown();
  await requireKnownNames().catch(notSaved);
  const [slices, which] = [question.selected(), question.selectionText()];
  const reply = await post("answer", { ...action(slices), labels, among: knownNames }).catch(notSaved);
  if (reply.refusal) {
    await moveOn(reply);
    notSaved(new Error(reply.refusal));
  }
  done.at(-1).isSaved = true;
  const agrees = reply.guess?.length === labels?.length && reply.guess?.every((name) => labels.includes(name));
  const sentences = [
    `Saved ${which} as ${labels ? named(labels) : "not gradable"}.`,
    reply.saved < slices.length && `${counted(slices.length - reply.saved, "slice")} of them could not be changed here.`,
    reply.guess && (agrees ? "The model agreed." : `The model had guessed ${named(reply.guess)}.`),
    !walk && reply.scan?.id === scan.id && "Now answer for the slice that was asked about, or skip it.",
  ];
  say("last", sentences.filter(Boolean).join(" "));
  await moveOn(reply);
}

/** After a change in another tab, a key may stand for another class, and a renamed finding has lost its tick. */
async function requireKnownNames() {
  if (JSON.stringify(knownNames) === JSON.stringify(names())) return;
  await followNames("", "");
  throw new Error(`The ${state.checklist ? "findings" : "classes"} have changed in another tab. Look at the list, and answer again.`);
}

async function followNames(old, name) {
  if (scan) question.rename(old, name, (await get(`scans/${scan.id}`)).slices);
  knownNames = names();
}

function save() {
  return answer(state.checklist ? names().filter(question.isTicked) : question.onScreen().labels);
}

async function choose(name) {
  if (!state.checklist) return answer([name]);
  question.tick(name);
  showAnswers();
}

async function skip() {
  if (walk && !(await mayLeave())) return;
  const asked = scan.slices.filter(({ id }) => id === scan.id);
  const skipping = walk?.from === "gallery" ? null : action(asked);
  const reply = walk ? undefined : await post("skip", skipping).catch(notSaved);
  say("last", walk ? "Nothing was changed." : "Skipped. The scan is in the gallery.");
  await moveOn(reply);
}

/** The record goes only once the server has replied, so that after a failure the same action is tried again. */
async function undo() {
  const last = done.at(-1);
  if (!last) return;
  const reply = await post("undo", { id: last.id, scan: last.scan.id });
  done.pop();
  const stands = ({ id, version }) => id in last.versions && version !== last.versions[id];
  if (reply.scan.settling !== last.scan.settling || reply.scan.slices.some(stands)) {
    say("last", "");
    throw new Error("Nothing was taken back. That scan has since been answered in another tab, or compared.");
  }
  walk = last.walk;
  say("last", "Taken back. Here is that scan again.");
  await showScan(reply);
}

// Commands

async function mayLeave() {
  const texts = ["What you have ticked or typed for this scan is not saved."];
  return !question.hasUnsavedEdits() || confirmed(texts, "Discard it");
}

async function compare() {
  const texts = [
    "You are still grading blind. This shows the other answers wherever graders have disagreed so far.",
    "Your own for those scans can then no longer be changed.",
  ];
  if (state.agreement || (await confirmed(texts, "Compare"))) await showGallery("compare");
}

async function toggleReview() {
  if (walk?.from === "review") return backToLabelling();
  const { scans, doubted, checked, unchecked } = await get("doubtful");
  const why = state.fault ? "" : " It must first read their scans, and needs at least four, with two different answers.";
  const sentences = [
    `The model doubts ${doubted || "none"} of the ${checked} training labels that it has checked.`,
    unchecked && `It has not looked at the other ${unchecked} yet.`,
    doubted > scans.length && `${doubted - scans.length} of the doubted are settled, or another grader’s.`,
  ];
  say("last", checked ? sentences.filter(Boolean).join(" ") : `No model has looked at the labels yet.${why}`);
  if (scans.length) await walkThrough(scans.map((id) => ({ id })), "review");
}

async function train() {
  let reply = await post("train");
  if (reply.warnings && !(await confirmed(reply.warnings, "Train anyway"))) return;
  if (reply.warnings) reply = await post("train", { yes: true });
  awaitsReport = true;
  showState(reply.state);
}

async function storeName(old, name) {
  const reply = await post("name", { old, new: name });
  state = reply.state;
  if (old) done.length = 0; // those answers are in the old names
  element("undo").disabled = !done.length;
  await followNames(old, name.trim().replace(/\s+/g, " ")); // as the table spells it
  if (!scan) await (view === "label" ? backToLabelling() : showGallery(view));
  showState(reply.state);
  return state;
}

const responses = { save, cannot: () => answer(null), skip };
for (const [id, work] of Object.entries(responses)) element(id).onclick = (event) => respond(event, work);

const departures = {
  "to-label": backToLabelling,
  "to-gallery": () => showGallery("gallery"),
  "to-compare": compare,
  "settle-all": () => walkThrough(unsettled(), "compare"),
  doubtful: toggleReview,
  undo,
  theirs: async () => {
    const reply = await post("theirs", { yes: !state.gradesTheirs });
    await (view === "label" && !walk ? showScan(reply) : showState(reply.state));
  },
};
for (const [id, work] of Object.entries(departures)) {
  element(id).onclick = () => act(async () => (await mayLeave()) && work());
}

element("train").onclick = () => act(train);
element("change-grader").onclick = () => chooseGrader(state);
element("edit-names").onclick = () => editNames(state, storeName);
element("answering").addEventListener("turn", () => state && showAnswers());
element("report").href = element("report-ready").href = `report${location.search}`;
element("report-ready").onclick = () => (element("report-ready").hidden = true);
window.onbeforeunload = (event) => void (question.hasUnsavedEdits() && event.preventDefault());

// After a click, Space and Enter are the page's keys again, and do not press that button a second time.
document.onclick = ({ target, detail }) => detail && target.closest("button, summary, [type=checkbox]")?.blur();
document.onpointerup = ({ target }) => target.type === "range" && target.blur();

document.onkeydown = (event) => {
  const { key, target } = event;
  const field = target.closest("dialog, select, input:not([type=range], [type=checkbox])");
  // A held Enter would press a focused button again and again, and a double one goes on from a field to the scan.
  const doubled = key === "Enter" && (event.repeat || (!field && event.timeStamp - lastEnter < question.REACTION_TIME));
  if (key === "Enter") lastEnter = field ? event.timeStamp : -Infinity;
  if (doubled) return event.preventDefault();
  if (target.id === "note" && ["Enter", "Escape"].includes(key)) return target.blur();
  if (!state || field || document.querySelector("dialog[open]") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (["Enter", " "].includes(key) && target.closest("button, summary, a, [type=checkbox]")) return;
  if (question.handleKey(event)) return;
  const name = key.length === 1 && state.names[KEYS.indexOf(key.toLowerCase())]?.name;
  const keys = { 0: responses.cannot, " ": skip, Enter: !element("save").hidden && save };
  const response = scan && (name ? () => choose(name) : keys[key]);
  if (response || key === "Backspace") event.preventDefault();
  if (event.repeat) return;
  if (response) respond(event, response);
  else if (key === "Backspace") element("undo").click();
};

await act(backToLabelling);
// If the server has gone, the next action says so. A reply that an action has overtaken is stale.
setInterval(async () => {
  const before = state;
  const reply = await get("state").catch(() => null);
  if (reply && !busy && state === before) await (state ? showState(reply) : act(backToLabelling));
}, 1000);
