// The scan with zoom, contrast and the neighbouring slices of its volume.
import { element, say } from "./common.js";

/** Milliseconds. Nobody reads a scan faster, so an earlier key is a double press that was meant for the last one. */
export const REACTION_TIME = 300;

const picture = element("scan");
const value = (id) => element(id).valueAsNumber;
let scan = null;
let pan = [0, 0];
let ahead = null; // the id and the local address of a picture that is loaded already
let seenAt = Infinity; // from when on a key can be a response to this scan
let marking = null;

/** Resolves once the scan is on the screen. The picture gets its `data-id` once it has been there for `REACTION_TIME`. */
export async function view(next) {
  scan = next;
  picture.hidden = true;
  seenAt = Infinity;
  clearTimeout(marking);
  delete picture.dataset.id;
  element("finished").hidden = Boolean(scan);
  element("slices").hidden = !(scan?.slices.length > 1);
  say("file", scan?.name);
  say("neighbour", "");
  if (!scan) return;
  element("slice").max = scan.slices.length - 1;
  element("slice").value = scan.slices.indexOf(scan.id);
  showSlice();
  zoomTo(1);
  try {
    await picture.decode();
  } catch {
    throw new Error(`Cannot show ${scan.name}. Skip it.`);
  } finally {
    seenAt = performance.now() + REACTION_TIME;
  }
  picture.hidden = false;
  marking = setTimeout(() => (picture.dataset.id = scan.id), REACTION_TIME + 5); // clocks are rounded
}

/** Whether a key or a click came too early to be a response to this scan. */
export const isTooEarly = (event) => event.timeStamp < seenAt;

export const isShown = () => Boolean(scan) && !picture.hidden;

export async function loadAhead(id) {
  if (id === null || id === ahead?.id) return;
  const response = await fetch(`scans/${id}/picture`);
  if (!response.ok) return;
  const address = URL.createObjectURL(await response.blob());
  if (ahead) URL.revokeObjectURL(ahead.address);
  ahead = { id, address };
}

export function stepSlice(step) {
  if (!isShown()) return;
  element("slice").value = value("slice") + step;
  showSlice();
}

function showSlice() {
  const own = scan.slices.indexOf(scan.id);
  const id = scan.slices[value("slice")];
  picture.src = id === ahead?.id ? ahead.address : `scans/${id}/picture`;
  say("slice-number", `Slice ${value("slice") + 1} of ${scan.slices.length} (← →)`);
  say("neighbour", value("slice") === own ? "" : `A neighbouring slice. Your answer is for slice ${own + 1}.`);
}

/** The point `at`, measured from the viewer's centre, stays where it is. */
function zoomTo(zoom, at = [0, 0]) {
  const before = Number(picture.style.scale || 1);
  element("zoom").value = zoom;
  pan = pan.map((offset, axis) => at[axis] - ((at[axis] - offset) * value("zoom")) / before);
  draw();
}

function draw() {
  const { width, height } = element("viewer").getBoundingClientRect();
  const room = [width, height].map((side) => (side * (value("zoom") - 1)) / 2);
  pan = pan.map((offset, axis) => Math.max(-room[axis], Math.min(room[axis], offset)));
  picture.style.scale = value("zoom");
  picture.style.translate = `${pan[0]}px ${pan[1]}px`;
  picture.style.filter = `brightness(${value("brightness")}) contrast(${value("contrast")})`;
}

element("viewer").onwheel = (event) => {
  event.preventDefault();
  const box = element("viewer").getBoundingClientRect();
  const at = [event.clientX - box.left - box.width / 2, event.clientY - box.top - box.height / 2];
  zoomTo(value("zoom") * (event.deltaY < 0 ? 1.2 : 1 / 1.2), at);
};
element("viewer").onpointermove = (event) => {
  if (!event.buttons) return;
  pan = [pan[0] + event.movementX, pan[1] + event.movementY];
  draw();
};
element("slice").oninput = () => stepSlice(0);
element("zoom").oninput = () => zoomTo(value("zoom"));
element("brightness").oninput = element("contrast").oninput = draw;
element("reset").onclick = () => {
  element("brightness").value = element("contrast").value = 1;
  zoomTo(1);
};
