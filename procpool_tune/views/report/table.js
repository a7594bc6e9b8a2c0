// The table of the trials that match, and the details of those that are selected.
const PAGE_ROWS = 50, MOST_DETAILS = 3;
const find = (selector) => document.querySelector(selector);
const table = { first: 0, column: null, sign: 1 };

function sorted() {
  if (table.column === null) return view.matching;
  // Numbers come first and blanks last, in either direction.
  const kind = (value) => (isNumber(value) ? 0 : value === null ? 2 : 1);
  const keyed = view.matching.map((trial) => [trial.get(table.column), trial]);
  return keyed.sort(([a], [b]) => kind(a) - kind(b) || table.sign * ((a > b) - (a < b))).map(([, trial]) => trial);
}

function showRows(first) {
  const rows = sorted();
  // Null stands for the page that has the trial in focus.
  table.first = first ?? PAGE_ROWS * Math.floor(Math.max(rows.indexOf(view.focus), 0) / PAGE_ROWS);
  const page = rows.slice(table.first, table.first + PAGE_ROWS);
  find("tbody").replaceChildren();
  for (const trial of page) {
    const line = add(find("tbody"), "tr", "", { tabindex: 0, "aria-selected": trial === view.focus });
    for (const column of columns) add(line, "td", cellText(trial.get(column)));
    line.firstChild.style.color = trial.colour ?? "";
    line.onclick = () => onPick(trial);
    line.onkeydown = (event) => event.key === "Enter" && onPick(trial);
  }
  find("#range").textContent = `${table.first + Math.sign(page.length)} to ${table.first + page.length} of ${rows.length}`;
  find("#previous").disabled = table.first === 0;
  find("#next").disabled = table.first + PAGE_ROWS >= rows.length;
}

function addHeadings() {
  for (const column of columns) {
    const heading = add(find("thead tr"), "th");
    add(heading, "button", column);
    heading.onclick = () => {
      [table.column, table.sign] = [column, table.column === column ? -table.sign : 1];
      for (const other of find("thead tr").children) other.ariaSort = null;
      heading.ariaSort = table.sign > 0 ? "ascending" : "descending";
      showRows(0);
    };
  }
}

function showDetails(list) {
  const holder = find("#details div");
  find("#details").hidden = !list.length;
  holder.replaceChildren();
  if (list.length > MOST_DETAILS) add(holder, "p", `The best ${MOST_DETAILS} of the ${count(list.length)} selected.`, { class: "note" });
  for (const trial of [...list].sort(byRank).slice(0, MOST_DETAILS)) {
    const values = objectives.map(({ name }) => (trial.get(name) === null ? "" : `, ${name}=${trial.get(name)}`));
    add(holder, "h2", `${trial.name}: ${trial.get("status")}${values.join("")}`);
    const details = trial.sweep.details[trial.id];
    const cells = columns.filter((column) => column.startsWith(CONFIG) && trial.get(column) !== null);
    add(holder, "pre", details?.config ?? cells.map((column) => `${shortName(column)}=${trial.get(column)}`).join("\n"));
    if (details?.error ?? trial.get("error")) add(holder, "pre", details?.error ?? trial.get("error"));
    if (details?.log) add(holder, "p", "The end of its log:", { class: "note" });
    if (details?.log) add(holder, "pre", details.log);
    if (!details) add(holder, "p", `Its log is not in this report; see procpool-tune logs DIR ${trial.id}.`, { class: "note" });
  }
}
