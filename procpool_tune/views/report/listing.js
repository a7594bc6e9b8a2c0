// The list of the sweeps under the served folder, from which some are opened or compared.

import { add, addNote, find, update } from "./dom.js";

const urlOf = (paths) => `?${new URLSearchParams(paths.map((path) => ["sweep", path]))}`;
const ticked = () => [...document.querySelectorAll("#listing :checked")].map((box) => box.value);

export function showListing({ listing, root }) {
  const lines = Object.entries(listing).sort(([, a], [, b]) => b.started - a.started);
  find("#listing").hidden = false;
  find("#listing .note").textContent = `under ${root}`;
  find("#compare").onclick = () => location.assign(urlOf(ticked().reverse()));
  find("#listing").onchange = () =>
    find("#compare").toggleAttribute("disabled", ticked().length < 2);
  update(find("#listing .scroll"), (holder) => {
    if (!lines.length) return addNote(holder, "There is none yet. A new one will appear here.");
    const table = add(holder, "table");
    const headings = add(table, "tr");
    for (const name of ["sweep", "started", "state", "trials", "best"]) add(headings, "th", name);
    for (const [path, { cells }] of lines) {
      const row = add(table, "tr", "", { "data-key": path });
      const first = add(row, "td");
      add(first, "input", "", { type: "checkbox", value: path, "aria-label": `Compare ${path}` });
      add(first, "a", path, { href: urlOf([path]) });
      for (const text of cells) add(row, "td", text);
      row.children[2].dataset.status = cells[1];
    }
  });
}
