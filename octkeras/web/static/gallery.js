// Cards of the grader's own answers, or of the disagreements, with a filter. A card opens its scan.
import { element, make, say } from "./common.js";
import { counted, eyeName, named, number, opinionText, paragraphs, sliceRange } from "./label_common.js";

const AT_ONCE = 60; // cards, since each fetches a picture
let [cards, filters, limit, kind] = [[], [], AT_ONCE, null];
let open = () => {};

const OWN_FILTERS = [
  ["Unsure", (card) => card.unsure],
  ["With a note", (card) => card.note],
  ["Cannot grade", (card) => !card.labels],
  ["Skipped", (card) => card.skipped],
  ["To be graded again", (card) => !card.answered && !card.skipped],
];
const DISAGREEMENT_FILTERS = [
  ["To be settled", (card) => !card.answered],
  ["Settled", (card) => card.answered],
];

/** Show the cards of the "gallery" or of "compare". The filter stays while the kind does. */
export function showCards(nextKind, nextCards, state, onOpen) {
  const isOwn = nextKind === "gallery";
  const chosen = nextKind === kind ? filters[element("filter").selectedIndex][0] : null;
  if (nextKind !== kind) [limit, element("search").value] = [AT_ONCE, ""];
  [kind, cards, open] = [nextKind, nextCards, onOpen];
  const byName = state.names.map(({ name }) => [name, (card) => card.labels?.includes(name)]);
  if (state.checklist) byName.push(["No finding", (card) => card.answered && card.labels?.length === 0]);
  filters = [["All", () => true], ...(isOwn ? [...byName, ...OWN_FILTERS] : DISAGREEMENT_FILTERS)];
  const options = filters.map(([text, keeps]) => {
    const count = cards.filter(keeps).reduce((sum, card) => sum + card.scans.length, 0);
    return make("option", { textContent: `${text} (${number(count)})`, selected: text === chosen });
  });
  element("filter").replaceChildren(...options);
  element("settle-all").hidden = isOwn || cards.every((card) => card.answered);
  say("gallery-title", isOwn ? `Answers by ${state.grader}` : "Where the graders disagree");
  draw();
}

export const unsettled = () => cards.filter((card) => !card.answered);

function draw() {
  const [, keeps] = filters[element("filter").selectedIndex];
  const words = element("search").value.trim().toLowerCase();
  const texts = (card) => [card.name, card.note, ...(card.opinions ?? []).map(({ note }) => note)];
  const found = cards.filter((card) => keeps(card) && texts(card).some((text) => text.toLowerCase().includes(words)));
  element("cards").replaceChildren(...found.slice(0, limit).map(cardOf));
  say("more", found.length > limit && `Show more (${counted(found.length - limit, "card")} left)`);
  const empty = kind === "gallery" ? "You have answered or skipped no scan yet." : "There is no disagreement.";
  say("no-cards", !found.length && (cards.length ? "No scan fits this filter." : empty));
}

function heading(card) {
  if (card.opinions) return card.answered ? `Settled: ${named(card.labels)}` : "To be settled";
  return card.answered ? named(card.labels) : card.skipped ? "Skipped" : "To be graded again";
}

function cardOf(card) {
  const button = make("button", { className: card.answered ? "card" : "card open", onclick: () => open(card) });
  const place = [eyeName(card.eye), card.numbers[0] && sliceRange(...card.numbers)];
  const settled = card.settled && `Settled as ${named(card.settled.labels)}`;
  const title = make("b", { textContent: heading(card) });
  if (card.unsure) title.append(" ", make("span", { className: "tag", textContent: "unsure" }));
  const opinions = (card.opinions ?? []).map(opinionText);
  const lines = [...opinions, settled, card.note && `“${card.note}”`, place.filter(Boolean).join(", ")];
  button.dataset.id = card.id;
  button.append(
    make("img", { loading: "lazy", src: `scans/${card.id}/thumbnail`, alt: "" }),
    title,
    ...paragraphs(lines.filter(Boolean)),
    make("code", { textContent: card.name }),
  );
  return button;
}

element("filter").onchange = element("search").oninput = () => {
  limit = AT_ONCE;
  draw();
};
element("more").onclick = () => {
  limit += AT_ONCE;
  draw();
};
