// The scan that the labelling page asks about, in the viewer, and from when on a key can be an answer to it.
import { element, say } from "./common.js";
import { Viewer } from "./viewer.js";

/** Milliseconds. Nobody reads a scan faster, so an earlier key is a double press that was meant for the last one. */
export const REACTION_TIME = 300;

const viewer = new Viewer(element("viewer"));
element("stage").append(element("neighbour"), element("finished"));
element("controls").append(element("file").parentElement);

const picture = element("scan");
let scan = null;
let ahead = null; // the id and the local address of a picture that is loaded already
let seenAt = Infinity; // from when on a key can be a response to this scan
let marking = null;

/** Resolves once the scan is on the screen. The picture gets its `data-id` once it has been there for `REACTION_TIME`. */
export async function view(next) {
  scan = next;
  seenAt = Infinity;
  clearTimeout(marking);
  delete picture.dataset.id;
  element("finished").hidden = Boolean(scan);
  say("file", scan?.name);
  say("neighbour", "");
  const slices = (scan?.slices ?? []).map((id) => ({
    get picture() {
      return id === ahead?.id ? ahead.address : `scans/${id}/picture`;
    },
  }));
  const shown = await viewer.show({ slices }, scan?.slices.indexOf(scan.id));
  if (!scan) return;
  seenAt = performance.now() + REACTION_TIME;
  if (!shown) throw new Error(`Cannot show ${scan.name}. Skip it.`);
  marking = setTimeout(() => (picture.dataset.id = scan.id), REACTION_TIME + 5); // clocks are rounded
}

/** Whether a key or a click came too early to be a response to this scan. */
export const isTooEarly = (event) => event.timeStamp < seenAt;

export const isShown = () => viewer.isShown;

export async function loadAhead(id) {
  if (id === null || id === ahead?.id) return;
  const response = await fetch(`scans/${id}/picture`);
  if (!response.ok) return;
  const address = URL.createObjectURL(await response.blob());
  if (ahead) URL.revokeObjectURL(ahead.address);
  ahead = { id, address };
}

export function stepSlice(step) {
  if (seenAt < Infinity) viewer.step(step);
}

viewer.onslice = (index) => {
  const own = scan.slices.indexOf(scan.id);
  say("neighbour", index === own ? "" : `A neighbouring slice. Your answer is for slice ${own + 1}.`);
};
