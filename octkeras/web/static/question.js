// The scan that the labelling page asks about: which slices an answer is for, and from when on a key can be one.
import { element, make, say } from "./common.js";
import { counted, eyeName, named, opinionText, sliceRange } from "./label_common.js";
import { Viewer } from "./viewer.js";

/** Milliseconds. Nobody reads a scan faster, so an earlier key is a double press that was meant for the last one. */
export const REACTION_TIME = 300;

const viewer = new Viewer(element("viewer"));
element("stage").append(element("neighbour"), element("finished"), element("eye"));
element("slices").append(element("extent"));
element("controls").append(element("file").parentElement);

const picture = element("scan");
let scan = null;
let extent = "slice"; // or "range", from `anchor` to the slice on the screen, or "eye"
let anchor = 0;
let ticked = new Set();
let isEdited = false; // the findings, note or doubt on the screen are not saved yet
let storedNote = "";
let ahead = null; // the id and the local address of a picture that is loaded already
let seenAt = Infinity; // from when on a key can be a response to this scan
let marking = null;

/**
 * Resolves once the scan is on the screen, with the ids in `selection` as its range. The picture gets its `data-id`
 * once it has been there for `REACTION_TIME`.
 */
export async function view(next, selection = []) {
  scan = next;
  seenAt = Infinity;
  isEdited = false;
  clearTimeout(marking);
  delete picture.dataset.id;
  element("finished").hidden = Boolean(scan);
  element("answering").hidden = !scan;
  say("neighbour", "");
  say("eye", eyeName(scan?.eye));
  const slices = scan?.slices ?? [];
  for (const slice of slices) slice.picture = slice.id === ahead?.id ? ahead.address : `scans/${slice.id}/picture`;
  const indexOf = (id) => slices.findIndex((slice) => slice.id === id);
  extent = selection.length < 2 ? "slice" : selection.length < slices.length ? "range" : "eye";
  anchor = indexOf(selection[0]);
  const total = scan?.total ?? slices.at(-1)?.number;
  const shown = await viewer.show({ slices, total }, indexOf(extent === "range" ? selection.at(-1) : scan?.id));
  if (!scan) return;
  seenAt = performance.now() + (shown ? REACTION_TIME : 0); // it can only be skipped
  requireShown();
  marking = setTimeout(() => (picture.dataset.id = scan.id), REACTION_TIME + 5); // clocks are rounded
}

/** Whether a key or a click came too early to be a response to this scan, or to the slice that is being turned to. */
export const isTooEarly = (event) => event.timeStamp < seenAt || !picture.complete;

export const hasUnsavedEdits = () => Boolean(scan) && isEdited;

export const onScreen = () => scan.slices[viewer.index];

export const isTicked = (name) => ticked.has(name);

export function tick(name) {
  if (!ticked.delete(name)) ticked.add(name);
  isEdited = true;
}

/** Follow a change of names in what is on the screen. */
export function rename(old, name, slices) {
  if (ticked.delete(old) && name) ticked.add(name);
  scan.slices.forEach((slice, index) => Object.assign(slice, slices[index]));
  viewer.onslice();
}

/** The slices that an answer would be for. */
export function selected() {
  const ends = { slice: [viewer.index], range: [anchor, viewer.index], eye: [0, Infinity] }[extent];
  return scan.slices.slice(Math.min(...ends), Math.max(...ends) + 1);
}

export function selectionText() {
  if (scan.slices[0].number === null) return "the scan";
  return extent === "eye" ? "the whole eye" : sliceRange(selected()[0].number, selected().at(-1).number);
}

/** The note and the doubt, as the server takes them. An untouched note leaves each slice its own. */
export function remarks() {
  const note = element("note").value;
  return { note: note === storedNote ? null : note, unsure: element("unsure").checked, whole_eye: extent === "eye" };
}

export function requireShown() {
  if (!viewer.isShown) throw new Error(`Cannot show ${onScreen().name}. It may have been deleted. Skip it.`);
}

export async function loadAhead(id) {
  if (id === null || id === ahead?.id) return;
  const response = await fetch(`scans/${id}/picture`);
  if (!response.ok) return;
  const address = URL.createObjectURL(await response.blob());
  if (ahead) URL.revokeObjectURL(ahead.address);
  for (const slice of scan?.slices ?? []) slice.picture = `scans/${slice.id}/picture`;
  ahead = { id, address };
}

/** Act on the viewer's keys, with Shift for a range, and on `?`. Returns whether the key was one of those. */
export function handleKey(event) {
  if (seenAt === Infinity) return false;
  if (event.key === "?") {
    element("unsure").click();
    event.preventDefault(); // Firefox would start a search
    return true;
  }
  if (event.shiftKey && ["ArrowLeft", "ArrowRight"].includes(event.key) && extent !== "range") setExtent("range");
  return viewer.handleKey(event);
}

function setExtent(next) {
  [extent, anchor] = [scan.slices.length > 1 ? next : "slice", viewer.index];
  showSelection();
}

/** Show the slice's stored answer, unless the grader has begun a new one. */
viewer.onslice = () => {
  const slice = onScreen();
  if (!isEdited) {
    ticked = new Set(slice.labels);
    element("note").value = slice.note;
    storedNote = element("note").value; // the field drops line breaks
    element("unsure").checked = slice.unsure;
  }
  say("file", slice.name);
  element("opinions").hidden = !slice.opinions.length;
  element("opinions").replaceChildren(...slice.opinions.map((each) => make("li", { textContent: opinionText(each) })));
  showSelection();
  element("answering").dispatchEvent(new Event("turn"));
};

function showSelection() {
  const [slices, asked] = [selected(), scan.slices.find((slice) => slice.id === scan.id)];
  const subject = asked.number === null ? "this scan" : selectionText();
  say("question", `What ${subject.startsWith("slices") ? "do" : "does"} ${subject} show?`);
  for (const button of element("extent").children) button.ariaPressed = button.value === extent;
  for (const slice of scan.slices) {
    slice.mark = [slice.answered && "half", slices.includes(slice) && "selected"].filter(Boolean).join(" ");
    slice.title = `Slice ${slice.number}${slice.answered ? `: ${named(slice.labels)}` : ""}`;
  }
  viewer.drawStrip();
  const answered = slices.filter((slice) => slice.answered && !slice.locked).length;
  const hints = [
    extent === "range" && slices.length === 1 && "The range starts here. Turn to its other end, and answer.",
    !slices.includes(asked) && `Your answer will be for ${subject}. You were asked about slice ${asked.number}.`,
    answered && slices.length > 1 && `This replaces your answers for ${counted(answered, "slice")}.`,
  ];
  say("neighbour", hints.filter(Boolean).join(" "));
}

element("extent").onclick = ({ target }) => target.value && setExtent(target.value);
element("note").oninput = element("unsure").onchange = () => (isEdited = true);
