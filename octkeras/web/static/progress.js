// The count, the graders' agreement, the estimated accuracy and its curve.
import { element, say } from "./common.js";
import { counted, number, paragraphs } from "./label_common.js";

const percent = (share) => `${Math.round(100 * share)}%`;
const exact = (share) => `${(100 * share).toFixed(1)}%`; // as the report has it

export function showProgress(state) {
  const { labelled, scans, ready, fault, table, theirs, progress } = state;
  const own = state.graders.some((name) => name !== state.grader) ? `, ${number(state.own)} by you` : "";
  say("count", `${number(labelled)} of ${number(scans)} scans labelled${own}`);
  say("table", table);
  say("fault", fault && `The model has stopped helping, but your labels are still saved. ${fault}`);
  say("pass", ready < scans && !fault ? `The model has read ${number(ready)} of the scans so far. You need not wait.` : "");
  element("theirs-switch").hidden = !theirs;
  element("theirs").checked = state.gradesTheirs;
  element("theirs").nextElementSibling.textContent = `First grade the ${counted(theirs, "scan")} that others have answered`;
  const withheld = ["Your agreement (kappa) shows here when you have finished, and at any time under Compare."];
  element("agreement").replaceChildren(...paragraphs(state.agreement ? agreementTexts(state.agreement, state) : withheld));
  element("trained").hidden = !state.run;
  say("run", state.run);
  say("reported", state.reported);
  element("chart").toggleAttribute("hidden", !progress?.curve.length);
  say("accuracy", progress && accuracyText(progress, state.hasTestPatients));
  say("trend", progress && trendText(progress));
  element("trend").classList.toggle("settled", Boolean(progress?.settled));
  if (progress?.curve.length) drawCurve(progress);
}

export function agreementTexts({ pairs, disputed }, { names, checklist }) {
  const texts = pairs.map(({ graders, scans, agreed, kappas }) => {
    let figures = kappas.map((kappa) => kappa?.toFixed(2) ?? "not defined, as all answers are the same");
    if (checklist) figures = kappas.map((kappa, column) => `${names[column]?.name} ${kappa?.toFixed(2) ?? "not defined"}`);
    return `${graders.join(" and ")} agree on ${number(agreed)} of ${counted(scans, "scan")}. Kappa: ${figures.join(", ")}.`;
  });
  if (disputed) texts.push(`${counted(disputed, "disagreement")} to settle. Until then, training uses the first answer.`);
  return texts;
}

function accuracyText({ curve, interval, tested }, hasTestPatients) {
  if (!hasTestPatients) return "With fewer than ten patients none is set aside, so the page cannot estimate the accuracy.";
  if (!curve.length) return "An estimate of the model’s accuracy appears after about 25 answers.";
  const range = `95% interval ${percent(interval.low)} to ${percent(interval.high)}`;
  return `A quick model is right on ${exact(interval.value)} of ${counted(tested, "scan")} set aside (${range}).`;
}

function drawCurve({ curve, interval }) {
  const [labels] = curve.at(-1);
  const x = (count) => 34 + (254 * count) / labels;
  const y = (share) => 88 - 80 * share;
  element("curve").setAttribute("points", curve.map(([count, share]) => `${x(count)},${y(share)}`).join(" "));
  element("interval").setAttribute("d", `M${x(labels)} ${y(interval.low)}V${y(interval.high)}`);
  element("axis").textContent = `as it learnt from 0 to ${labels} labels`;
}

function trendText({ since, changed, settled }) {
  if (changed === null) return "";
  const advice = settled ? "More labels now help little." : "More labels are likely to help.";
  return `${advice} The last ${since} changed ${changed < 0.1 ? exact(changed) : percent(changed)} of its answers.`;
}
