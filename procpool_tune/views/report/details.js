// The panel with the config, error and log of the trials that are selected.

import { add, addButton, addNote, copy, find, update } from "./dom.js";
import { byRank, cellText, columns, countText, isConfig, server, shortName } from "./model.js";
import { selection, toggleFocus, view } from "./selection.js";
import { addTrialActions } from "./steering.js";

const MOST_DETAILS = 3;

/** The element that had the keyboard's focus before the panel took it. */
let opener = null;
let isDismissed = false;

function selected() {
  const { focus, isNarrowed, matching } = selection;
  if (focus) return [focus];
  const isWanted = (isNarrowed && matching.length === 1) || Object.keys(view.brushes).length;
  return isWanted && !isDismissed ? matching : [];
}

export const detailedTrials = () => selected().toSorted(byRank).slice(0, MOST_DETAILS);

export function closeDetails() {
  if (find("#details").hidden) return;
  isDismissed = true;
  toggleFocus(null);
  opener?.focus({ preventScroll: true });
}

/** Updates the panel. `changes` has the user's choices that led to this, if any did. */
export function showDetails(changes = {}) {
  if ("filter" in changes || "brushes" in changes) isDismissed = false;
  const [panel, shown, count] = [find("#details"), detailedTrials(), selected().length];
  // A log follows its end, unless the user has scrolled up in it.
  const logs = () => [...panel.querySelectorAll(".log")];
  const held = logs().filter((log) => log.scrollTop + log.clientHeight < log.scrollHeight - 4);
  panel.hidden = !count;
  update(find("#details div"), (holder) => {
    if (count > shown.length) {
      addNote(holder, `The best ${shown.length} of the ${countText(count)} selected.`);
    }
    for (const trial of shown)
      addTrial(add(holder, "article", "", { "data-key": trial.name }), trial);
  });
  for (const log of logs()) if (!held.includes(log)) log.scrollTop = log.scrollHeight;
  if (changes.trial?.length) {
    if (!panel.contains(document.activeElement)) opener = document.activeElement;
    panel.focus({ preventScroll: true });
  }
}

function addTrial(article, trial) {
  const has = (column) => trial.get(column) !== null;
  const values = trial.sweep.objectives
    .filter(({ name }) => has(name))
    .map(({ name }) => `, ${name}=${cellText(trial.get(name))}`);
  const mean = cellText(trial.get("confirmation.mean"));
  const confirmed = mean && ` in its first run, and a mean of ${mean} with new seeds`;
  const top = add(article, "div", "", { class: "top" });
  add(top, "h2", `${trial.name}: ${trial.statusText}${values.join("")}${confirmed}`);

  // In a large sweep's file only some trials have details. The rest show what their rows hold.
  const details = trial.sweep.details[trial.id];
  const cells = columns
    .filter((column) => isConfig(column) && has(column))
    .map((column) => `${shortName(column)}=${trial.get(column)}`);
  const config = details?.config ?? cells.join(", ");
  const tools = add(top, "span", "", { class: "tools" });
  addButton(tools, "Copy config", () => copy(config));
  if (details?.command) addButton(tools, "Copy command", () => copy(details.command));
  addTrialActions(tools, trial);

  const [left, right] = [add(article, "div"), add(article, "div")];
  const block = (parent, label, text, attributes) => {
    if (!text) return;
    addNote(parent, label);
    add(parent, "pre", text, attributes);
  };
  block(left, "Config", config);
  block(left, "To repeat it by hand", details?.command);
  block(left, "Error", details?.error ?? trial.get("error"));
  block(right, "The end of its log", details?.log, { class: "log", tabindex: 0 });
  if (!details && !server) {
    addNote(right, `Its log is not in this report; see procpool-tune logs DIR ${trial.id}.`);
  }
}
