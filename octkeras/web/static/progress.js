// The count, the estimated accuracy and its curve.
import { element, say } from "./common.js";

const percent = (share) => `${Math.round(100 * share)}%`;
const number = (count) => count.toLocaleString("en");

export function showProgress({ labelled, scans, ready, fault, table, progress }) {
  say("count", `${number(labelled)} of ${number(scans)} scans labelled`);
  say("table", table);
  say("fault", fault && `The model has stopped helping, but your labels are still saved. ${fault}`);
  say("pass", ready < scans && !fault ? `The model has read ${number(ready)} of the scans so far. You need not wait.` : "");
  showAccuracy(progress);
  showTrend(progress);
}

function showAccuracy({ curve, interval, tested }) {
  element("chart").toggleAttribute("hidden", !curve.length);
  if (!curve.length) return say("accuracy", "An estimate of the model’s accuracy appears after about 25 labels.");
  const [labels, accuracy] = curve.at(-1);
  const [low, high] = interval;
  const range = `95% interval ${percent(low)} to ${percent(high)}`;
  say("accuracy", `The model is right on ${percent(accuracy)} of ${tested} random scans (${range}).`);
  const x = (count) => 34 + (254 * count) / labels;
  const y = (share) => 88 - 80 * share;
  element("curve").setAttribute("points", curve.map(([count, share]) => `${x(count)},${y(share)}`).join(" "));
  element("interval").setAttribute("d", `M${x(labels)} ${y(low)}V${y(high)}`);
  element("axis").textContent = `as it learnt from 0 to ${labels} labels`;
}

function showTrend({ since, changed, settled }) {
  const advice = settled ? "More labels now help little." : "More labels are likely to help.";
  const share = changed < 0.1 ? `${(100 * changed).toFixed(1)}%` : percent(changed);
  say("trend", changed === null ? "" : `${advice} The last ${since} changed ${share} of its answers.`);
  element("trend").classList.toggle("settled", settled);
}
