// The table of the trials that match, and the panel with the details of those that are selected.
//
// A report may hold 100,000 rows, so only one page of them is ever in the document.

import {
  byRank,
  cellText,
  columns,
  countText,
  isConfig,
  isNumber,
  objectives,
  shortName,
} from "./model.js";
import { add } from "./plot.js";
import { selection, toggleFocus } from "./selection.js";

const PAGE_ROWS = 50;
const MOST_DETAILS = 3;

let page = 0;
let sortColumn = null;
let sortSign = 1;

export const find = (selector) => document.querySelector(selector);

/** Adds the headings, which sort the table, and makes its buttons turn the pages. */
export function setUpTable() {
  const headings = find("thead tr");
  for (const column of columns) {
    const heading = add(headings, "th");
    add(heading, "button", column);
    heading.onclick = () => {
      sortSign = sortColumn === column ? -sortSign : 1;
      sortColumn = column;
      for (const other of headings.children) other.ariaSort = null;
      heading.ariaSort = sortSign > 0 ? "ascending" : "descending";
      showRows("first");
    };
  }
  find("#previous").onclick = () => showRows("previous");
  find("#next").onclick = () => showRows("next");
}

/**
 * Fills the table with one page of the trials that match.
 * @param {"first" | "previous" | "same" | "next" | "focus"} which "focus" is the page that has the
 *     trial in focus.
 */
export function showRows(which) {
  const rows = sortedMatches();
  const focus = Math.floor(Math.max(rows.indexOf(selection.focus), 0) / PAGE_ROWS);
  page = { first: 0, previous: page - 1, same: page, next: page + 1, focus }[which];
  const start = page * PAGE_ROWS;
  const shown = rows.slice(start, start + PAGE_ROWS);
  find("tbody").replaceChildren();
  for (const trial of shown) addRow(trial);
  find("#range").textContent =
    `${start + Math.sign(shown.length)} to ${start + shown.length} of ${rows.length}`;
  find("#previous").disabled = page === 0;
  find("#next").disabled = start + PAGE_ROWS >= rows.length;
}

function sortedMatches() {
  if (sortColumn === null) return selection.matching;
  // Numbers come first and blanks last, in either direction.
  const kind = (value) => (isNumber(value) ? 0 : value === null ? 2 : 1);
  return selection.matching
    .map((trial) => [trial.get(sortColumn), trial])
    .sort(([a], [b]) => kind(a) - kind(b) || sortSign * ((a > b) - (a < b)))
    .map(([, trial]) => trial);
}

function addRow(trial) {
  const row = add(find("tbody"), "tr", "", {
    tabindex: 0,
    "aria-selected": trial === selection.focus,
  });
  for (const column of columns) add(row, "td", cellText(trial.get(column)));
  row.firstChild.style.color = trial.colour ?? "";
  row.onclick = () => toggleFocus(trial);
  row.onkeydown = (event) => event.key === "Enter" && toggleFocus(trial);
}

/** Shows the config, error and log of the best few of these trials. An empty list hides them. */
export function showDetails(list) {
  const holder = find("#details div");
  find("#details").hidden = !list.length;
  holder.replaceChildren();
  if (list.length > MOST_DETAILS) {
    addNote(holder, `The best ${MOST_DETAILS} of the ${countText(list.length)} selected.`);
  }
  for (const trial of [...list].sort(byRank).slice(0, MOST_DETAILS)) addDetails(holder, trial);
}

function addDetails(holder, trial) {
  const has = (column) => trial.get(column) !== null;
  const values = objectives
    .filter(({ name }) => has(name))
    .map(({ name }) => `, ${name}=${trial.get(name)}`);
  add(holder, "h2", `${trial.name}: ${trial.get("status")}${values.join("")}`);

  // In a large sweep only some trials have details. The rest show what their rows hold.
  const details = trial.sweep.details[trial.id];
  const cells = columns
    .filter((column) => isConfig(column) && has(column))
    .map((column) => `${shortName(column)}=${trial.get(column)}`);
  add(holder, "pre", details?.config ?? cells.join("\n"));
  const error = details?.error ?? trial.get("error");
  if (error) add(holder, "pre", error);
  if (!details) {
    addNote(holder, `Its log is not in this report; see procpool-tune logs DIR ${trial.id}.`);
  } else if (details.log) {
    addNote(holder, "The end of its log:");
    add(holder, "pre", details.log);
  }
}

function addNote(holder, text) {
  add(holder, "p", text, { class: "note" });
}
