// Sending what is dropped to the server, which keeps the list, and saving that list.
import { ask, element, make, request, say } from "./common.js";
import { filesChosen, filesDropped, partsOf, sizeOf } from "./drops.js";
import { showList } from "./worklist.js";

const limits = await ask("limits");
const limit = `${limits.largest / 1e9} GB and ${limits.mostFiles.toLocaleString("en")} files`;
const progress = { drops: 0, done: 0, sending: 0, total: 0 }; // the last three count files
let queue = Promise.resolve();
let lost = []; // files whose request failed
let unsaved = false;
let lastSaved = ""; // the address of a file, which the browser holds until that is revoked

function show(list) {
  element("about").innerHTML = list.about; // escaped by the server's template
  showList(list.answers);
  document.body.classList.toggle("filled", list.filled);
  unsaved = list.unsaved;
}

function showProgress(share = 0) {
  const { drops, done, sending, total } = progress;
  element("busy").hidden = !drops;
  element("bar").value = (done + sending * share) / (total || 1);
  say("count", total ? `Reading… ${Math.floor(done + sending * share)} of ${total} files` : "Reading…");
  for (const button of element("saving").children) button.disabled = drops > 0;
}

function complain(message) {
  say("error", message);
  element("trouble").hidden = !message && !lost.length;
  element("retry").hidden = !lost.length;
  say("lost", lost.length ? `Not read: ${lost[0].name}${lost.length > 1 ? ` and ${lost.length - 1} more` : ""}.` : "");
}

/** `listing` promises a drop's files. A drop during reading waits its turn. */
function enqueue(listing) {
  if (!progress.drops++) Object.assign(progress, { done: 0, total: 0 });
  complain("");
  showProgress();
  const parts = listing.then(accepted).catch((error) => (complain(error.message), []));
  queue = queue.then(async () => {
    for (const part of await parts) await send(part);
    progress.drops--;
    showProgress();
  });
}

function accepted(files) {
  if (!files.length) throw new Error("That holds no file. Drop pictures, DICOM files or a device’s export.");
  if (sizeOf(files) > limits.largest || files.length > limits.mostFiles) {
    throw new Error(`That is more than the limit of ${limit}. Drop fewer at a time.`);
  }
  progress.total += files.length;
  return partsOf(files);
}

async function send(part) {
  const form = new FormData();
  for (const { name, file } of part) form.append("files", file, name);
  const names = new Set(part.map(({ name }) => name));
  lost = lost.filter(({ name }) => !names.has(name));
  progress.sending = part.length;
  showProgress();
  const update = (share) => progress.sending && showProgress(0.9 * share); // the pictures take the rest
  const watch = setInterval(() => ask("progress").then(update, () => {}), 500);
  try {
    show(await ask("predict", form));
    complain(element("error").textContent); // fewer files may be lost now
  } catch (error) {
    lost.push(...part);
    complain(error.message);
    await reportLost().catch(() => {}); // saving tries again
  }
  clearInterval(watch);
  Object.assign(progress, { done: progress.done + part.length, sending: 0 });
}

/** So that the list, and what is saved of it, names them. */
async function reportLost() {
  if (lost.length) show(await ask("lost", JSON.stringify(lost.map(({ name }) => name))));
}

async function save(kind) {
  await reportLost();
  const content = await (await request(`answers.${kind}`)).blob();
  const time = new Date().toLocaleString("sv").slice(0, 16).replace(":", "."); // Swedish dates are ISO's
  URL.revokeObjectURL(lastSaved);
  lastSaved = URL.createObjectURL(content);
  make("a", { download: `answers ${time}.${kind}`, href: lastSaved }).click();
  unsaved = false;
}

async function clear() {
  if (unsaved && !confirm("These answers have not been saved. Clear them?")) return;
  show(await ask("clear", ""));
  lost = [];
  complain("");
}

const commands = { "save-table": () => save("csv"), "save-page": () => save("html"), print: async () => print(), clear };
for (const [id, command] of Object.entries(commands)) {
  element(id).onclick = async () => {
    element(id).disabled = true;
    await command().catch((error) => complain(error.message));
    showProgress();
  };
}
element("retry").onclick = () => enqueue(Promise.resolve(lost.splice(0)));
for (const id of ["files", "folder"]) {
  element(`choose-${id}`).onclick = () => element(id).click();
  element(id).onchange = ({ target }) => {
    if (target.files.length) enqueue(Promise.resolve(filesChosen(target)));
    target.value = "";
  };
}
document.ondragover = (event) => {
  event.preventDefault();
  element("drop").classList.add("over");
};
document.ondragleave = () => element("drop").classList.remove("over");
document.ondrop = (event) => {
  event.preventDefault();
  element("drop").classList.remove("over");
  if (event.dataTransfer.types.includes("Files")) enqueue(filesDropped(event.dataTransfer));
};
window.onbeforeunload = (event) => {
  if (unsaved || progress.drops || lost.length) event.preventDefault();
};

say("limits", `Up to ${limit} at a time.`);
await ask("list").then(show, (error) => complain(error.message));
