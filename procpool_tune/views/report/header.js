// The words above the charts: how each sweep is doing, what it has learnt, and the use of the GPUs.

import { add, addButton, addNote, copy, find, update } from "./dom.js";
import { byRank, cellText, countText, isComparison, shortName, sweeps, trials } from "./model.js";
import { choose, toggleFocus, view } from "./selection.js";
import { addSweepActions } from "./steering.js";

const MOST_RUNNING = 32;

const isRunning = (trial) => trial.status === "running";

export function showHeader() {
  update(find("header"), (header) => {
    for (const sweep of sweeps) addSweep(add(header, "section"), sweep);
  });
  update(find("#verdict"), (line) => line.append(verdict()));
  const titleOf = ({ header, label }) => (header.is_live ? `${fraction(header)} ${label}` : label);
  document.title = `${sweeps.map(titleOf).join(", ")}: sweep report`;
}

const fraction = ({ finished, total }) => [finished, total ?? []].flat().map(countText).join("/");

function addSweep(section, sweep) {
  if (isComparison) section.style.borderTop = `3px solid ${sweep.colour}`;
  addProgress(add(section, "div"), sweep);
  addFindings(add(section, "div"), sweep);
}

function addProgress(section, sweep) {
  const { header } = sweep;
  const top = add(section, "div", "", { class: "top" });
  const title = add(top, "h1", `${sweep.label} `);
  add(title, "span", header.name, { class: "note" });
  addSweepActions(add(top, "span", "", { class: "tools" }), sweep);
  const state = addNote(section, "");
  add(state, "strong", header.condition, { "data-status": header.condition.split(" ")[0] });
  state.append(` · ${header.clock} · ${header.counts}`);
  if (header.is_live && header.total) {
    add(section, "progress", "", { value: header.finished, max: header.total });
  }
  const running = [...sweep.byId.values()].filter(isRunning);
  if (header.is_live) addTrials(add(section, "p", "Running: ", { class: "running" }), running);
  if (header.best) {
    const line = add(section, "p", "", { class: "best" });
    add(line, "strong", `${header.best} `);
    addButton(line, "Copy config", () => copy(header.best_config));
    add(section, "pre", header.best_config, { class: "best" });
  } else if (!sweep.objectives.length && !header.is_live) {
    add(section, "p", "This sweep names no objective, so no trial is the best.");
  }
}

function addFindings(section, sweep) {
  const { header, analysis } = sweep;
  for (const text of header.notes) addNote(section, text);
  for (const text of analysis.advice) add(section, "p", text, { class: "advice" });
  for (const cause of analysis.causes) addCause(section, sweep, cause);
  if (analysis.other_causes) add(section, "p", `${analysis.other_causes} failed in other ways.`);
  for (const text of header.warnings) add(section, "p", `Warning: ${text}`, { class: "warning" });
  const ranges = Object.entries(sweep.ranges).map(([name, { text }]) => [shortName(name), text]);
  addFacts(section, "What was searched", ranges);
  addFacts(section, "What was run", header.provenance);
}

function addTrials(parent, list) {
  for (const trial of list.slice(0, MOST_RUNNING)) {
    const attributes = { class: "chip", "data-key": trial.name };
    addButton(parent, trial.name, () => toggleFocus(trial), attributes);
  }
  if (list.length > MOST_RUNNING) parent.append(`and ${list.length - MOST_RUNNING} more`);
}

/** Unfolding a cause of failure selects its trials, and folding it up lets them go. */
function addCause(section, sweep, { group, text, error }) {
  const details = add(section, "details", "", { class: "cause", "data-key": group });
  details.open = view.cause[0] === sweep.index && view.cause[1] === group;
  // The click comes before the browser folds or unfolds the element.
  add(details, "summary", text).onclick = ({ currentTarget }) =>
    choose({ cause: currentTarget.parentNode.open ? [] : [sweep.index, group] });
  add(details, "pre", error);
}

function addFacts(section, title, facts) {
  if (!facts.length) return;
  const details = add(section, "details", "", { class: "facts", "data-key": title });
  add(details, "summary", title);
  const list = add(details, "dl");
  for (const [name, text] of facts) {
    add(list, "dt", name);
    add(list, "dd", text);
  }
}

/** Says which sweep is ahead, or whether a sweep has beaten the trials that it carried over. */
function verdict() {
  const [objective] = sweeps[0].objectives;
  const isAlike = (sweep) => JSON.stringify(sweep.objectives[0]) === JSON.stringify(objective);
  if (!sweeps.every(isAlike)) return "";
  const ranked = trials.filter((trial) => trial.rank >= 0 && !(isComparison && trial.isCarried));
  const sideOf = (trial) =>
    isComparison ? trial.sweep.label : trial.isCarried ? "the carried trials" : "this sweep";
  const [first, ...others] = [...Map.groupBy(ranked.sort(byRank), sideOf).values()].map(([t]) => t);
  if (!others.length) return "";
  const scoreOf = ({ loss, id, isConfirmed, isCutShort }) =>
    `${cellText(objective.mode === "min" ? loss : -loss)} (trial ${id}` +
    `${isConfirmed ? ", mean with new seeds" : ""}${isCutShort ? ", cut short" : ""})`;
  const rest = others.map((trial) => `${scoreOf(trial)} from ${sideOf(trial)}`).join(", and ");
  const lead = first.loss === others[0].loss ? "It is a tie" : `Ahead: ${sideOf(first)}`;
  return `${lead}. The best ${objective.name} is ${scoreOf(first)}, against ${rest}.`;
}

/** Shows each GPU of the server's machine, with the trials that a mask pins to it. */
export function showGpus(gpus) {
  const running = trials.filter(isRunning);
  const gigabytes = (bytes) => (bytes / 2 ** 30).toFixed(1);
  update(find("#gpus"), (holder) => {
    for (const { position, name, uuids, used, memory, busy, problem } of gpus) {
      const section = add(holder, "section");
      add(add(section, "h2", `GPU ${position} `), "span", name, { class: "note" });
      const meter = (text, value, max) =>
        add(add(section, "label", text, { class: "note" }), "progress", "", { value, max });
      if (problem) add(section, "p", problem, { class: "warning" });
      if (!problem && busy >= 0) meter(`${busy}% busy`, busy, 100);
      if (!problem && memory) meter(`${gigabytes(used)} of ${gigabytes(memory)} GB`, used, memory);
      const isThis = (entry) =>
        entry === String(position) || uuids.some((u) => u.startsWith(entry));
      const isHere = (trial) => trial.get("gpus")?.split(",").some(isThis);
      addTrials(add(section, "p", "", { class: "running" }), running.filter(isHere));
    }
  });
}
