// The dialogs that change the grader, and that add, rename and remove a class or a finding.
import { element, make, say } from "./common.js";
import { confirmed, counted, openDialog } from "./label_common.js";

export function chooseGrader({ grader, graders }) {
  const become = (name) => location.replace(`?${new URLSearchParams({ grader: name })}`);
  const others = graders.filter((name) => name !== grader);
  const buttons = others.map((name) => make("button", { textContent: name, onclick: () => become(name) }));
  element("graders").replaceChildren(...buttons);
  element("new-grader").onsubmit = (event) => {
    event.preventDefault();
    become(element("grader-name").value);
  };
  openDialog("grader-dialog");
}

/** `store(old, name)` resolves to the new state. With no `old` it adds a name, and with no `name` it removes one. */
export function editNames(state, store) {
  const kind = state.checklist ? "finding" : "class";

  async function change(old, name, success) {
    try {
      draw(await store(old, name));
      element("adding").reset();
      say("names-result", success);
      element("names-result").className = "notice";
    } catch (error) {
      say("names-result", `Not saved. ${error.message}`);
      element("names-result").className = "warning";
    }
  }

  async function remove({ name, count }) {
    const effect = state.checklist ? "It is no longer asked for or learned." : "Its scans come back to be graded again.";
    const texts = [
      `Remove “${name}” for all graders? You have given it to ${counted(count, "scan")}. ${effect}`,
      "The answers stay in the table, and adding the name again brings them back.",
    ];
    if (await confirmed(texts, "Remove")) await change(name, "", `Removed “${name}”.`);
  }

  function rowOf(each) {
    const field = make("input", { value: each.name, maxLength: 80, required: true, ariaLabel: `The name of ${each.name}` });
    const form = make("form");
    const rename = make("button", { textContent: "Rename", disabled: true });
    field.oninput = () => (rename.disabled = [each.name, ""].includes(field.value.trim()));
    form.append(field, rename, make("button", { type: "button", textContent: "Remove", onclick: () => remove(each) }));
    form.onsubmit = (event) => {
      event.preventDefault();
      change(each.name, field.value, `Renamed “${each.name}” to “${field.value}” in every answer.`);
    };
    return form;
  }

  const draw = ({ names }) => element("name-list").replaceChildren(...names.map(rowOf));
  element("adding").onsubmit = (event) => {
    event.preventDefault();
    const name = element("new-name").value;
    change("", name, `Added “${name}”.${state.checklist ? " Scans that are not graded for it will come back." : ""}`);
  };
  say("names-title", state.checklist ? "The findings" : "The classes");
  say("names-result", "");
  element("new-name").placeholder = element("new-name").ariaLabel = `A new ${kind}`;
  draw(state);
  openDialog("names-dialog");
}
