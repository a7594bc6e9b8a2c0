// The report's entry point, which connects the controls to the selection and draws the page.
//
// Data flows one way. model.js holds the trials, which come from the file or from server.js. A
// control changes selection.js, and `refresh` then draws everything from those two. page.py joins
// these modules into one inline script, and says which forms of `import` and `export` they may use.

import { drawCharts, MOST_DOTS, MOST_FRONTS, MOST_PARAMETERS } from "./charts.js";
import { closeDetails, detailedTrials, showDetails } from "./details.js";
import { add, copy, find, update } from "./dom.js";
import { showGpus, showHeader } from "./header.js";
import { showListing } from "./listing.js";
import {
  countText,
  load,
  metrics,
  objectives,
  parameters,
  server,
  sweepPaths,
  sweeps,
  trials,
} from "./model.js";
import { pointer, showTip } from "./plot.js";
import { forgetScales } from "./scales.js";
import { choose, narrow, readLink, selection, selectionEvents, view } from "./selection.js";
import { follow, pollSoon } from "./server.js";
import { showRows } from "./table.js";

const FILTER_DELAY_MS = 250;
/** The parts of a sweep's data that the charts and the table are drawn from. */
const CHARTED = ["rows", "curves", "timeline", "analysis", "objectives"];

let areChartsStale = false;

/** Redraws everything. `changes` has the user's choices that led to this, if any did. */
function refresh(changes = {}) {
  const reorders = ["filter", "brushes", "cause", "sort"].some((name) => name in changes);
  find("#report").hidden = false;
  showControls(changes);
  showHeader();
  showRows(changes.trial?.length ? "focus" : reorders ? "first" : "same");
  showDetails(changes);
  areChartsStale = true;
  if (Object.keys(changes).length || !pointer.isDown) drawStaleCharts();
  // The tests wait for this.
  document.body.dataset.drawn = "yes";
}

function drawStaleCharts() {
  if (!areChartsStale) return;
  areChartsStale = false;
  drawCharts();
  showTip();
}

function showControls(changes) {
  const { isNarrowed, problem, matching, focus, metric } = selection;
  update(find("#metric"), (menu) => {
    for (const name of metrics) add(menu, "option", name, { value: name, "data-key": name });
  });
  // Setting a control that is right already would disturb a user who is choosing or typing.
  const values = { metric, scale: view.scale, ...("filter" in changes && { filter: view.filter }) };
  for (const [id, value] of Object.entries(values)) {
    if (find(`#${id}`).value !== value) find(`#${id}`).value = value;
  }
  const count = `${countText(matching.length)} of ${countText(trials.length)} trials`;
  find("#selected").textContent = problem || (isNarrowed ? count : "");
  find("#filter").ariaInvalid = Boolean(problem);
  find("#clear").disabled = !(isNarrowed || focus || problem);
  find("#left-out").textContent = caveats();
}

function setUpControls() {
  find("#metric").onchange = ({ target }) => choose({ metric: target.value, zoom: [] });
  find("#scale").onchange = ({ target }) => {
    forgetScales();
    choose({ scale: target.value });
  };
  let typingTimer;
  find("#filter").oninput = ({ target }) => {
    clearTimeout(typingTimer);
    typingTimer = setTimeout(() => choose({ filter: target.value }), FILTER_DELAY_MS);
  };
  find("#clear").onclick = () => choose({ filter: "", brushes: {}, cause: [], trial: [] });
  find("#link").onclick = () => copy(location.href);
  find("#previous").onclick = () => showRows("previous");
  find("#next").onclick = () => showRows("next");
  find("#close").onclick = closeDetails;
  find("#all").hidden = !server || server.is_one_sweep || !sweepPaths.length;
  addEventListener(
    "keydown",
    ({ key }) => key === "Escape" && !find("#add").open && closeDetails(),
  );
  selectionEvents.addEventListener("change", ({ detail }) => {
    refresh(detail);
    pollSoon();
  });
  addEventListener("hashchange", () => {
    readLink();
    forgetScales();
    if (sweeps.length) choose({ ...view });
  });
}

function setUpPointer() {
  addEventListener("pointerdown", (event) => {
    pointer.isDown = event.button === 0 && Boolean(event.target.closest("#charts"));
  });
  for (const type of ["pointerup", "pointercancel"]) {
    addEventListener(type, () => {
      pointer.isDown = false;
      // The click must first reach the chart that was pressed.
      setTimeout(drawStaleCharts);
    });
  }
  addEventListener("pointermove", showTip);
  addEventListener("scroll", () => showTip());
  document.documentElement.onpointerleave = () => showTip(null);
  // A phone's address bar changes the height at every scroll, so only a new width redraws.
  let width = innerWidth;
  addEventListener("resize", () => {
    if (innerWidth !== width && sweeps.length) drawCharts();
    width = innerWidth;
  });
}

/** Shows the data of each sweep. The charts are drawn again only if their part has changed. */
function showSweeps(list) {
  const isFirst = !sweeps.length;
  if (isFirst || list.some((data, at) => CHARTED.some((key) => data[key] !== sweeps[at][key]))) {
    load(list);
    forgetScales();
    narrow();
    refresh(isFirst ? { ...view } : {});
  } else {
    for (const sweep of sweeps) Object.assign(sweep, list[sweep.index]);
    showHeader();
    showDetails();
  }
}

/** A large sweep sends only some curves, which need not be those of the best that match. */
function wantedIds(sweepIndex) {
  const wanted = [...detailedTrials(), ...(selection.isNarrowed ? selection.leaders.keys() : [])];
  return wanted.filter((trial) => trial.sweep.index === sweepIndex).map((trial) => trial.id);
}

function showNews(data) {
  if (data.listing) {
    showListing(data);
    document.body.dataset.drawn = "yes";
  } else if (sweepPaths.every((path) => data.sweeps[path])) {
    showSweeps(sweepPaths.map((path) => data.sweeps[path]));
    showGpus(data.gpus);
  }
}

/** Says what the page had no room for, and warns if its sweeps are not alike. */
function caveats() {
  const hint = "procpool-tune export has them all.";
  const notes = [];
  for (const sweep of sweeps) {
    const trialsLeftOut = sweep.trials - sweep.byId.size;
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

readLink();
setUpControls();
setUpPointer();
if (server) {
  follow(wantedIds, showNews);
} else {
  showSweeps();
}
