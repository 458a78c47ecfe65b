// What the parts of the labelling page share: requests in the grader's name, words for answers, and a confirmation.
import { ask, element, make } from "./common.js";

// The address names the grader, so that a reload keeps them and each tab can have its own.
export const get = (address) => ask(address + location.search);
export const post = (address, action = {}) => ask(address + location.search, JSON.stringify(action));

export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const named = (labels) => (labels ? labels.join(", ") || "no finding" : "cannot grade");
export const sliceRange = (first, last) => (first === last ? `slice ${first}` : `slices ${first} to ${last}`);
export const eyeName = (eye) => ({ OD: "right eye", OS: "left eye" })[eye];
export const paragraphs = (texts) => texts.map((textContent) => make("p", { textContent }));

/** A grader's answer in words, with their doubt and note. */
export function opinionText({ grader, labels, unsure, note }) {
  return `${grader}: ${named(labels)}${unsure ? ", unsure" : ""}${note ? ` (“${note}”)` : ""}`;
}

/** The focus does not return to the button that opened it, which the next Space or Enter would press again. */
export function openDialog(id) {
  document.activeElement.blur();
  element(id).showModal();
}

/** Resolves to whether the user pressed `yes`, having read the `texts`. */
export function confirmed(texts, yes) {
  const dialog = element("confirm");
  element("confirm-text").replaceChildren(...paragraphs(texts));
  element("confirmed").textContent = yes;
  dialog.returnValue = "";
  openDialog("confirm");
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}
