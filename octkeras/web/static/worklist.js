// The worklist's filter, and the dialog that shows one answer's scans. A saved page holds a copy of this.
import { element, make, say } from "./common.js";
import { Viewer } from "./viewer.js";

const DIALOG = `
  <div id="viewer"></div>
  <aside>
    <nav>
      <button id="close" autofocus>Back to the list</button>
      <button id="previous" title="Up arrow">↑ Previous</button>
      <button id="next" title="Down arrow">↓ Next</button>
    </nav>
    <label id="choice">Series <select id="series"></select></label>
    <div id="details"></div>
    <div id="about-again"></div>
    <section id="own">
      <p id="own-answer"></p>
      <p id="own-why" class="warning"></p>
      <p id="own-heat" class="muted"></p>
      <code id="own-file" class="muted"></code>
      <p id="legend" class="muted">On the strip, a tall bar is an abnormal slice, a short one an unsure slice, and × one with no answer.</p>
      <p class="muted hint">Keys: ←&nbsp;→&nbsp;slices, ↑&nbsp;↓&nbsp;answers, +&nbsp;−&nbsp;zoom, H&nbsp;heat&nbsp;map, Esc&nbsp;closes</p>
    </section>
  </aside>`;

const dialog = document.body.appendChild(make("dialog", { innerHTML: DIALOG, ariaLabel: "An answer’s scans" }));
const viewer = new Viewer(element("viewer"));
const filter = { status: "", text: "" };
let opened = null; // the key of the entry in the dialog, as the list under it may be replaced
let shownFrom = ""; // that entry's HTML
let series = [];
let ahead = []; // the next slices' pictures, which the browser keeps while they are held

const all = (selector, parent = element("answers")) => [...parent.querySelectorAll(selector)];
const listed = () => all("tr:not([hidden]) .entry:not(.passed)");
const openedEntry = () => all(".entry").find((entry) => entry.dataset.key === opened);
const repeatAbout = () => element("about-again").replaceChildren(...element("about").cloneNode(true).children);
const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

/** Replace the list, and keep the reader's filter and place. */
export function showList(html) {
  const typing = document.activeElement === element("search");
  element("answers").innerHTML = html; // escaped by the server's template
  if (!element("search")) return Object.assign(filter, { status: "", text: "" });
  element("search").value = filter.text;
  if (typing) element("search").focus();
  applyFilter();
  const entry = dialog.open && openedEntry();
  if (entry && entry.innerHTML + entry.dataset.series !== shownFrom) openEntry(entry); // more of its eye has come
  repeatAbout();
}

function applyFilter() {
  if (!all("[data-filter]").some((button) => button.dataset.filter === filter.status)) filter.status = "";
  const words = plain(filter.text).split(/\s+/);
  const rows = all("#worklist > tbody > tr");
  for (const row of rows) {
    const whose = all(".name, .visit", row).map((part) => part.textContent);
    for (const entry of all(".entry", row)) {
      const text = plain([...whose, entry.querySelector("button b").textContent].join(" "));
      const fits = ["", entry.dataset.status].includes(filter.status) && words.every((word) => text.includes(word));
      entry.classList.toggle("passed", !fits); // the fellow eye stays in view
    }
    row.hidden = !row.querySelector(".entry:not(.passed)");
  }
  for (const button of all("[data-filter]")) button.ariaPressed = button.dataset.filter === filter.status;
  const shown = rows.filter((row) => !row.hidden).length;
  element("filtered").textContent = shown < rows.length ? `The filter shows ${shown} of ${rows.length} rows.` : "";
}

function openEntry(entry) {
  opened = entry.dataset.key;
  shownFrom = entry.innerHTML + entry.dataset.series;
  series = JSON.parse(entry.dataset.series);
  element("details").replaceChildren(entry.querySelector("template").content.cloneNode(true));
  repeatAbout();
  element("series").replaceChildren(...series.map(({ name }, index) => new Option(`${index + 1}: ${name}`)));
  element("choice").hidden = series.length < 2;
  element("series").selectedIndex = series.findIndex(({ start }) => start !== null);
  element("own").hidden = element("controls").hidden = !series.length;
  element("previous").ariaDisabled = !neighbour(-1);
  element("next").ariaDisabled = !neighbour(1);
  if (!dialog.open) dialog.showModal();
  showSeries();
}

const current = () => series[element("series").selectedIndex] ?? { slices: [] };

function showSeries() {
  const { slices, start } = current();
  element("legend").hidden = slices.length < 2 || !slices.some((slice) => slice.mark);
  viewer.show(current(), start ?? Math.max(0, slices.findIndex(({ mark }) => mark === "full")));
}

function neighbour(step) {
  const entries = listed();
  return entries[entries.findIndex((entry) => entry.dataset.key === opened) + step];
}

function turn(step) {
  if (neighbour(step)) openEntry(neighbour(step));
}

viewer.onslice = (index) => {
  const { slices, noun } = current();
  const { name, title, why, picture, heat, explained, number = index + 1 } = slices[index];
  const alone = series.every((each) => each.slices.length === 1 && each.slices[0].name === name); // then the answer above is this scan's
  say("own-answer", alone ? "" : `${noun} ${number} by itself: ${title}`);
  say("own-why", alone ? "" : why);
  say("own-file", name);
  const drawn = heat ? `Heat map: what spoke for ${explained}. It is no outline of a lesion.` : "";
  const skipped = picture && series.some((each) => each.slices.some((slice) => slice.explained));
  const none = skipped ? "No heat map was drawn for this slice. In an eye of many slices, only the marked ones get one." : "";
  say("own-heat", drawn || (explained ? `The heat map marks nothing here for ${explained}.` : none));
  const near = slices.slice(Math.max(0, index - 2), index + 3).flatMap((slice) => [slice.picture, slice.heat]);
  ahead = near.filter(Boolean).map((src) => ahead.find((image) => image.getAttribute("src") === src) ?? make("img", { src }));
};

element("answers").onclick = ({ target }) => {
  if (target.closest(".entry")) return openEntry(target.closest(".entry"));
  if (!target.closest("[data-filter]")) return;
  filter.status = target.closest("[data-filter]").dataset.filter;
  applyFilter();
};
element("answers").oninput = ({ target }) => {
  filter.text = target.value;
  applyFilter();
};
element("series").onchange = showSeries;
element("previous").onclick = () => turn(-1);
element("next").onclick = () => turn(1);
element("close").onclick = () => dialog.close();
dialog.onclose = () => openedEntry()?.querySelector("button").focus();
document.onkeydown = (event) => {
  if (!dialog.open || viewer.handleKey(event) || event.ctrlKey || event.metaKey || event.altKey) return;
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (event.key.toLowerCase() === "h") element("show-heat").click();
  if (!step || event.target.closest("select")) return;
  event.preventDefault();
  turn(step);
};
