// The table of the trials that match.
//
// A report may hold 100,000 rows, so only one page of them is ever in the document.

import { add, find, update } from "./dom.js";
import { cellText, columns, isNumber, objectives, RANK, trials } from "./model.js";
import { choose, selection, toggleFocus, view } from "./selection.js";

const PAGE_ROWS = 50;

let page = 0;

/**
 * Fills the table with one page of the trials that match.
 * @param {"first" | "previous" | "same" | "next" | "focus"} which "focus" is the page that has the
 *     trial in focus.
 */
export function showRows(which) {
  const rows = sortedMatches();
  const focus = Math.floor(Math.max(rows.indexOf(selection.focus), 0) / PAGE_ROWS);
  page = { first: 0, previous: page - 1, same: page, next: page + 1, focus }[which];
  page = Math.max(Math.min(page, Math.ceil(rows.length / PAGE_ROWS) - 1), 0);
  const start = page * PAGE_ROWS;
  const shown = rows.slice(start, start + PAGE_ROWS);
  update(find("#trials thead tr"), (row) => {
    for (const column of columns) addHeading(row, column);
  });
  update(find("#trials tbody"), (body) => {
    for (const trial of shown) addRow(body, trial);
  });
  find("#range").textContent =
    `${start + Math.sign(shown.length)} to ${start + shown.length} of ${rows.length}`;
  find("#previous").disabled = page === 0;
  find("#next").disabled = start + PAGE_ROWS >= rows.length;
}

/** Whether a column has the values of first runs, while the means of further runs rank trials. */
const isOverruled = (column) =>
  column === objectives[0]?.name && trials.some((trial) => trial.isConfirmed);

function addHeading(row, column) {
  const [sorted, sign] = view.sort;
  const heading = add(row, "th", "", { "data-key": column });
  add(heading, "button", isOverruled(column) ? `${column} (one run)` : column);
  if (sorted === column) heading.ariaSort = sign > 0 ? "ascending" : "descending";
  heading.onclick = () => choose({ sort: [column, sorted === column ? -sign : 1] });
}

function sortedMatches() {
  let [column, sign] = view.sort;
  if (!column) return selection.matching;
  if (isOverruled(column)) [column, sign] = [RANK, objectives[0].mode === "min" ? sign : -sign];
  // Numbers come first and blanks last, in either direction.
  const kind = (value) => (isNumber(value) ? 0 : value === null ? 2 : 1);
  return selection.matching
    .map((trial) => [trial.get(column), trial])
    .sort(([a], [b]) => kind(a) - kind(b) || sign * ((a > b) - (a < b)))
    .map(([, trial]) => trial);
}

function addRow(body, trial) {
  const row = add(body, "tr", "", {
    tabindex: 0,
    "data-key": trial.name,
    "aria-selected": trial === selection.focus,
  });
  row.classList.toggle("discarded", trial.isDiscarded);
  for (const column of columns) {
    if (column === "status") add(row, "td", trial.statusText, { "data-status": trial.status });
    else add(row, "td", cellText(trial.get(column)));
  }
  row.firstChild.style.color = selection.leaders.get(trial)?.colour ?? "";
  row.onclick = () => toggleFocus(trial);
  row.onkeydown = (event) => event.key === "Enter" && toggleFocus(trial);
}
