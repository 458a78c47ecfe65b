import { ask, element, say } from "./common.js";

const about = await ask("about");
const limits = `${about.largest / 1e9} GB and ${about.mostFiles.toLocaleString("en")} files`;
let reply = null;
let busy = false;

/** `files` are pairs of a relative name and a file. */
async function predict(files) {
  if (busy || !files.length) return;
  busy = true;
  // Earlier answers go first, so that none is taken for these scans'.
  element("answers").replaceChildren();
  element("saving").hidden = true;
  say("error", "");
  say("busy", `Reading ${files.length} ${files.length === 1 ? "file" : "files"}…`);
  try {
    const size = files.reduce((sum, [, file]) => sum + file.size, 0);
    if (size > about.largest || files.length > about.mostFiles) {
      throw new Error(`That is more than the limit of ${limits}. Drop fewer at a time.`);
    }
    const form = new FormData();
    for (const [name, file] of files) form.append("files", file, name);
    reply = await ask("predict", form);
    element("answers").innerHTML = reply.html; // escaped by the server's template
    element("saving").hidden = false;
  } catch (error) {
    say("error", error.message);
  }
  say("busy", "");
  busy = false;
}

async function filesIn(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((...ends) => entry.file(...ends))]];
  const reader = entry.createReader();
  const found = [];
  for (;;) {
    const some = await new Promise((...ends) => reader.readEntries(...ends)); // a hundred at a time
    if (!some.length) return found;
    for (const inner of some) found.push(...(await filesIn(inner)));
  }
}

async function dropped(event) {
  event.preventDefault();
  element("drop").classList.remove("over");
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry ? filesIn(entry) : [[item.getAsFile().name, item.getAsFile()]];
  });
  try {
    await predict((await Promise.all(found)).flat());
  } catch (error) {
    say("error", `The browser cannot read those files: ${error.message}`);
  }
}

function save(name, type, text) {
  const link = Object.assign(document.createElement("a"), { download: name });
  link.href = URL.createObjectURL(new Blob([text], { type }));
  link.click();
}

say("model", about.model.join(" "));
say("limits", `Up to ${limits} at a time.`);
for (const id of ["files", "folder"]) {
  element(`choose-${id}`).onclick = () => element(id).click();
  element(id).onchange = ({ target }) => {
    predict([...target.files].map((file) => [file.webkitRelativePath || file.name, file]));
    target.value = "";
  };
}
document.ondragover = (event) => {
  event.preventDefault();
  element("drop").classList.add("over");
};
document.ondragleave = () => element("drop").classList.remove("over");
document.ondrop = dropped;
element("save-table").onclick = () => save("predictions.csv", "text/csv", reply.csv);
element("save-page").onclick = () => save("predictions.html", "text/html", reply.page);
