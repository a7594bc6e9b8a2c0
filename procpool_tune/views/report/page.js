// Joins the parts: whatever selects trials shows them everywhere.
const FILTER_DELAY_MS = 150;

function refresh(firstRow = 0) {
  narrow(find("#filter").value);
  drawCharts();
  showRows(firstRow);
  const isOne = view.isNarrowed && view.matching.length === 1;
  showDetails(view.focus ? [view.focus] : isOne || view.brushes.size ? view.matching : []);
  find("#selected").textContent = view.isNarrowed ? `${view.problem}${count(view.matching.length)} of ${count(trials.length)} trials` : "";
  find("#clear").disabled = !(view.isNarrowed || view.focus);
}

function onPick(trial) {
  view.focus = trial === view.focus ? null : trial;
  refresh(view.focus ? null : table.first);
}

function onBrush(column, span) {
  view.focus = null;
  view.brushes.set(column, { span, scale: scaleOf(column) });
  refresh();
}

function whatIsLeftOut() {
  const notes = sweeps.flatMap((sweep) => [
    sweep.rows.length < sweep.trials && `${count(sweep.trials - sweep.rows.length)} trials are left out; procpool-tune export has them all.`,
    sweep.columns_left_out && `${count(sweep.columns_left_out)} columns are left out; procpool-tune export has them all.`,
  ]);
  if (parameters.length > MOST_PARAMETERS) notes.push(`Charts show the ${MOST_PARAMETERS} most important of ${parameters.length} parameters.`);
  if (parameters.length && trials.length > MOST_DOTS) notes.push(`The parameters' charts show about ${count(MOST_DOTS)} trials.`);
  if (objectives.length > 4) notes.push(`The front is drawn for the first ${MOST_FRONTS} pairs of objectives.`);
  if (new Set(sweeps.map((sweep) => JSON.stringify(sweep.objectives))).size > 1) notes.push("These sweeps have different objectives.");
  return notes.filter(Boolean).join(" ");
}

for (const name of metrics) add(find("#metric"), "option", name, { value: name });
find("#metric").onchange = () => {
  view.metric = find("#metric").value;
  refresh(table.first);
};
let typing;
find("#filter").oninput = () => {
  view.focus = null;
  clearTimeout(typing);
  typing = setTimeout(refresh, FILTER_DELAY_MS);
};
find("#clear").onclick = () => {
  [view.focus, view.cause, find("#filter").value] = [null, null, ""];
  view.brushes.clear();
  refresh();
};
find("#close").onclick = () => showDetails([]);
find("#previous").onclick = () => showRows(table.first - PAGE_ROWS);
find("#next").onclick = () => showRows(table.first + PAGE_ROWS);
for (const button of document.querySelectorAll(".copy")) {
  const config = button.parentNode.nextElementSibling;
  button.onclick = () => {
    getSelection().selectAllChildren(config);
    navigator.clipboard?.writeText(config.textContent).catch(() => document.execCommand("copy"));
  };
}
document.querySelectorAll("header section").forEach((section, index) => {
  const { causes, byId } = sweeps[index];
  section.querySelectorAll("summary").forEach((line, place) => {
    line.onclick = () => {
      [view.focus, view.cause] = [null, line.parentNode.open ? null : new Set(causes[place].map((id) => byId.get(id)))];
      refresh();
    };
  });
});
find("#left-out").textContent = whatIsLeftOut();
addHeadings();

// A phone's address bar changes the height at every scroll.
let width = innerWidth;
addEventListener("resize", () => width !== (width = innerWidth) && drawCharts());
// This comes after the browser has put back the filter's text, as it may on Back.
addEventListener("pageshow", () => {
  refresh();
  document.body.dataset.drawn = "yes";
});
