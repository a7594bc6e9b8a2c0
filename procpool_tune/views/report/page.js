"use strict";
const { figures, table } = JSON.parse(document.getElementById("data").textContent);
const PAGE_ROWS = 50;
const [head, body, filter, range, back, next] = "thead tr,tbody,#filter,#range,#back,#next"
  .split(",")
  .map((selector) => document.querySelector(selector));
let firstRow = 0;

function cellText(value) {
  if (typeof value !== "number" || Number.isInteger(value)) return String(value ?? "");
  return String(Number(value.toPrecision(6)));
}

function showRows(from) {
  const wanted = filter.value.toLowerCase();
  const matches = (row) => row.some((value) => cellText(value).toLowerCase().includes(wanted));
  const rows = wanted ? table.rows.filter(matches) : table.rows;
  const page = rows.slice(from, from + PAGE_ROWS);
  firstRow = from;
  body.replaceChildren();
  for (const row of page) {
    const line = body.insertRow();
    for (const value of row) line.insertCell().textContent = cellText(value);
  }
  range.textContent = `${from + Math.sign(page.length)} to ${from + page.length} of ${rows.length}`;
  back.disabled = from === 0;
  next.disabled = from + PAGE_ROWS >= rows.length;
}

function sortBy(column, heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of head.children) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  // Numbers come first and blanks last, in either direction.
  const kind = (value) => (typeof value === "number" ? 0 : value === null ? 2 : 1);
  table.rows.sort(({ [column]: a }, { [column]: b }) => kind(a) - kind(b) || sign * ((a > b) - (a < b)));
  showRows(0);
}

table.columns.forEach((name, column) => {
  const heading = head.appendChild(document.createElement("th"));
  heading.appendChild(document.createElement("button")).textContent = name;
  heading.onclick = () => sortBy(column, heading);
});
filter.oninput = () => showRows(0);
back.onclick = () => showRows(firstRow - PAGE_ROWS);
next.onclick = () => showRows(firstRow + PAGE_ROWS);
showRows(0);

(async () => {
  for (const [index, plot] of document.querySelectorAll(".plot").entries()) {
    const { data, layout } = figures[index];
    await Plotly.newPlot(plot, data, layout, { responsive: true, displayModeBar: false });
    // A pause between figures lets the page answer while the rest are drawn.
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.dataset.drawn = figures.length;
})();
