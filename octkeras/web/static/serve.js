import { ask, element, say } from "./common.js";

const about = await ask("about");
const limits = `${about.largest / 1e9} GB and ${about.mostFiles.toLocaleString("en")} files`;
let replies = []; // of the drops that are on the page
let waiting = 0;
let queue = Promise.resolve();

const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

/** `listing` promises pairs of a relative name and a file. A drop during reading waits, and has its own section. */
function enqueue(listing) {
  if (!waiting++) {
    // Earlier answers go first, so that none is taken for these scans'.
    replies = [];
    element("answers").replaceChildren();
    say("error", "");
  }
  element("saving").hidden = true;
  say("busy", waiting > 1 ? `Reading… ${waiting - 1} more ${waiting > 2 ? "drops wait" : "drop waits"}.` : "Reading…");
  const section = element("answers").appendChild(make("section"));
  const heading = section.appendChild(make("p", { className: "dropped" }));
  const named = listing.then(
    (files) => {
      const names = [...new Set(files.map(([name]) => name.split("/")[0]))];
      const rest = names.length > 3 ? ` and ${names.length - 3} more` : "";
      heading.textContent = `Dropped: ${names.slice(0, 3).join(", ") || "an empty folder"}${rest}`;
      return files;
    },
    (error) => new Error(`The browser cannot read those files: ${error.message}`),
  );
  const status = section.appendChild(make("p", { className: "muted", textContent: "No answer yet." }));
  queue = queue.then(async () => {
    try {
      const reply = await predict(await named);
      replies.push(reply);
      status.outerHTML = reply.html; // escaped by the server's template
    } catch (error) {
      status.textContent = "No answer.";
      say("error", `${element("error").textContent} ${heading.textContent}. ${error.message}`.replace(/^[ .]+/, ""));
    }
    say("busy", --waiting ? "Reading…" : "");
    element("saving").hidden = waiting > 0 || !replies.length;
  });
}

async function predict(files) {
  if (files instanceof Error) throw files;
  const size = files.reduce((sum, [, file]) => sum + file.size, 0);
  if (size > about.largest || files.length > about.mostFiles) {
    throw new Error(`That is more than the limit of ${limits}. Drop fewer at a time.`);
  }
  const form = new FormData();
  for (const [name, file] of files) form.append("files", file, name);
  return ask("predict", form);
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

function dropped(event) {
  event.preventDefault();
  element("drop").classList.remove("over");
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry ? filesIn(entry) : [[item.getAsFile().name, item.getAsFile()]];
  });
  if (items.length) enqueue(Promise.all(found).then((lists) => lists.flat()));
}

function save(name, type, text) {
  const link = make("a", { download: name });
  link.href = URL.createObjectURL(new Blob([text], { type }));
  link.click();
}

say("model", about.model.join(" "));
say("limits", `Up to ${limits} at a time.`);
for (const id of ["files", "folder"]) {
  element(`choose-${id}`).onclick = () => element(id).click();
  element(id).onchange = ({ target }) => {
    const files = [...target.files].map((file) => [file.webkitRelativePath || file.name, file]);
    if (files.length) enqueue(Promise.resolve(files));
    target.value = "";
  };
}
document.ondragover = (event) => {
  event.preventDefault();
  element("drop").classList.add("over");
};
document.ondragleave = () => element("drop").classList.remove("over");
document.ondrop = dropped;
element("save-table").onclick = () => {
  const parts = replies.map(({ csv }, number) => (number ? csv.slice(csv.indexOf("\n") + 1) : csv)); // one header
  save("predictions.csv", "text/csv", parts.join(""));
};
element("save-page").onclick = () => {
  const page = replies[0].page.replace(/<main>.*<\/main>/s, () => `<main>${element("answers").innerHTML}</main>`);
  save("predictions.html", "text/html", page);
};
