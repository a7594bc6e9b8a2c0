// The report's entry point, which connects the controls to the selection and draws the page.
//
// Data flows one way. model.js holds the trials, a control changes selection.js, and `refresh` then
// redraws charts.js and table.js from scratch. page.py joins these modules into one inline script,
// and says which forms of `import` and `export` they may use.

import { drawCharts, MOST_DOTS, MOST_FRONTS, MOST_PARAMETERS } from "./charts.js";
import { countText, metrics, objectives, parameters, sweeps, trials } from "./model.js";
import { add } from "./plot.js";
import { narrow, selection, selectionEvents } from "./selection.js";
import { find, setUpTable, showDetails, showRows } from "./table.js";

const FILTER_DELAY_MS = 150;

/** Redraws everything that depends on the selection. `tablePage` is passed to `showRows`. */
function refresh(tablePage = "first") {
  narrow(find("#filter").value);
  drawCharts();
  showRows(tablePage);
  showDetails(trialsToDetail());
  const { isNarrowed, problem, matching, focus } = selection;
  const count = `${countText(matching.length)} of ${countText(trials.length)} trials`;
  find("#selected").textContent = isNarrowed ? problem + count : "";
  find("#clear").disabled = !(isNarrowed || focus);
}

function trialsToDetail() {
  const { focus, isNarrowed, matching, brushes } = selection;
  if (focus) return [focus];
  return (isNarrowed && matching.length === 1) || brushes.size ? matching : [];
}

function setUpControls() {
  for (const name of metrics) add(find("#metric"), "option", name, { value: name });
  find("#metric").onchange = () => {
    selection.metric = find("#metric").value;
    refresh("same");
  };
  let typingTimer;
  find("#filter").oninput = () => {
    selection.focus = null;
    clearTimeout(typingTimer);
    typingTimer = setTimeout(() => refresh(), FILTER_DELAY_MS);
  };
  find("#clear").onclick = () => {
    find("#filter").value = "";
    selection.focus = null;
    selection.cause = null;
    selection.brushes.clear();
    refresh();
  };
  find("#close").onclick = () => showDetails([]);
  selectionEvents.addEventListener("focus", () => refresh(selection.focus ? "focus" : "same"));
  selectionEvents.addEventListener("brush", () => refresh());
}

function setUpCopyButtons() {
  for (const button of document.querySelectorAll(".copy")) {
    const config = button.parentNode.nextElementSibling;
    button.onclick = () => {
      // The text is selected too, so that it can be copied even if the clipboard is refused.
      getSelection().selectAllChildren(config);
      navigator.clipboard?.writeText(config.textContent).catch(() => document.execCommand("copy"));
    };
  }
}

/** Makes unfolding a cause of failure select its trials, and folding it up let them go. */
function setUpCauses() {
  document.querySelectorAll("header section").forEach((section, sweepIndex) => {
    const { causes, byId } = sweeps[sweepIndex];
    section.querySelectorAll("summary").forEach((summary, index) => {
      summary.onclick = () => {
        // The click comes before the browser folds or unfolds the element.
        const isFolding = summary.parentNode.open;
        selection.focus = null;
        selection.cause = isFolding ? null : new Set(causes[index].map((id) => byId.get(id)));
        refresh();
      };
    });
  });
}

/** Says what the page had no room for, and warns if its sweeps are not alike. */
function caveats() {
  const hint = "procpool-tune export has them all.";
  const notes = [];
  for (const sweep of sweeps) {
    const trialsLeftOut = sweep.trials - sweep.rows.length;
    if (trialsLeftOut) notes.push(`${countText(trialsLeftOut)} trials are left out; ${hint}`);
    if (sweep.columns_left_out) {
      notes.push(`${countText(sweep.columns_left_out)} columns are left out; ${hint}`);
    }
  }
  if (parameters.length > MOST_PARAMETERS) {
    notes.push(
      `Charts show the ${MOST_PARAMETERS} most important of ${parameters.length} parameters.`,
    );
  }
  if (parameters.length && trials.length > MOST_DOTS) {
    notes.push(`The parameters' charts show about ${countText(MOST_DOTS)} trials.`);
  }
  if ((objectives.length * (objectives.length - 1)) / 2 > MOST_FRONTS) {
    notes.push(`The front is drawn for the first ${MOST_FRONTS} pairs of objectives.`);
  }
  if (new Set(sweeps.map((sweep) => JSON.stringify(sweep.objectives))).size > 1) {
    notes.push("These sweeps have different objectives.");
  }
  return notes.join(" ");
}

setUpControls();
setUpCopyButtons();
setUpCauses();
setUpTable();
find("#left-out").textContent = caveats();

// A phone's address bar changes the height at every scroll, so only a new width redraws.
let width = innerWidth;
addEventListener("resize", () => {
  if (innerWidth === width) return;
  width = innerWidth;
  drawCharts();
});

// This event comes after the browser has put back the filter's text, as it may on Back.
addEventListener("pageshow", () => {
  refresh();
  // The tests wait for this.
  document.body.dataset.drawn = "yes";
});
