// The charts. Each is a function that adds a card to the page and draws a `Plot` in it.
//
// Charts keep no state: whenever the selection changes, `drawCharts` makes them all again. To keep
// that quick, each draws a bounded number of trials. To add a chart, call it from `drawCharts`.

import {
  countText,
  FAILURES,
  isComparison,
  isConfig,
  isNotFinite,
  isNumber,
  leaders,
  modeOf,
  objectives,
  parameters,
  shortName,
  sweeps,
  trials,
} from "./model.js";
import { add, Plot, pathOf, shortened } from "./plot.js";
import { numberScale, scaleOf } from "./scales.js";
import { selection, toggleFocus } from "./selection.js";

export const MOST_DOTS = 10000;
export const MOST_PARAMETERS = 24;
export const MOST_FRONTS = 6;
const MOST_LINES = 1500;
const MOST_IMPORTANCES = 12;

// Each of these draws a symbol around a path's current point.
const CROSS = "m-3 -3l6 6m0 -6l-6 6";
const ARROW_UP = "m-4 4l4 -6l4 6z";
const ARROW_DOWN = "m-4 -4l4 6l4 -6z";
const RING = "m-6 0a6 6 0 1 0 12 0a6 6 0 1 0 -12 0";

const STATUS_COLOURS = {
  completed: "var(--c1)",
  stopped: "var(--trial)",
  failed: "var(--failed)",
  crashed: "var(--c4)",
  timed_out: "var(--c0)",
  out_of_memory: "var(--c3)",
};

/** Replaces all the charts, and keeps the page and each chart scrolled to where they were. */
export function drawCharts() {
  const charts = document.getElementById("charts");
  // The page would otherwise grow short for a moment, and lose its place.
  charts.style.minHeight = `${charts.offsetHeight}px`;
  const scrolled = [...charts.querySelectorAll(".scroll")].map((holder) => holder.scrollLeft);
  charts.replaceChildren();

  if (selection.metric) curvesChart();
  for (const objective of objectives) progressChart(objective);
  for (const [first, second] of objectivePairs().slice(0, MOST_FRONTS)) frontChart(first, second);
  if (parameters.length && selection.metric) parallelChart();
  for (const sweep of sweeps) importancesChart(sweep);
  if (selection.metric) {
    for (const name of parameters.slice(0, MOST_PARAMETERS)) parameterChart(name);
  }
  for (const sweep of sweeps) timelineChart(sweep);

  charts.querySelectorAll(".scroll").forEach((holder, index) => {
    holder.scrollLeft = scrolled[index] ?? 0;
  });
  charts.style.minHeight = "";
}

/** Returns each pair of objectives of the first sweep that has several. */
function objectivePairs() {
  const sweep = sweeps.find((one) => one.objectives.length > 1);
  const names = sweep?.objectives.map((objective) => objective.name) ?? [];
  return names.flatMap((first, index) => names.slice(index + 1).map((second) => [first, second]));
}

/** Adds a card of a size that page.css names, and returns the holder for its plot. */
function card(size, title, notes = []) {
  const section = add(document.getElementById("charts"), "section", "", { class: size });
  const heading = add(section, "h2", `${title} `);
  add(heading, "span", notes.filter(Boolean).join(" "), { class: "note" });
  return add(section, "div", "", { class: "scroll" });
}

/** Adds a legend below a plot. An entry that has a trial is a button, which puts it in focus. */
function legend(holder, entries) {
  const line = add(holder.parentNode, "div", "", { class: "legend" });
  for (const { name, colour, trial } of entries) {
    const entry = add(line, trial ? "button" : "span", `● ${name}`, { style: `color:${colour}` });
    if (trial) entry.onclick = () => toggleFocus(trial);
  }
}

/**
 * Chooses about `most` trials to draw, and returns them with a note that says so.
 *
 * The best trials, the one in focus, and a sample of those that match are always among them. The
 * sample goes by a hash of the id, so that it stays the same from one drawing to the next.
 */
function sampleOf(list, most) {
  if (list.length <= most) return { shown: list, note: "" };
  const isSampled = (trial, share) => (trial.id * 0.6180339887) % 1 < share;
  const isSampledMatch = (trial) =>
    selection.isNarrowed &&
    selection.matchingSet.has(trial) &&
    isSampled(trial, most / selection.matching.length);
  const matters = (trial) =>
    trial.colour || trial === selection.focus || trial.rank < most / 20 || isSampledMatch(trial);
  const shown = list.filter((trial) => matters(trial) || isSampled(trial, most / list.length));
  return { shown, note: `Shows ${countText(shown.length)} of ${countText(list.length)}.` };
}

function outliersNote({ outliers }) {
  if (!outliers) return "";
  return `${countText(outliers)} far-off value${outliers > 1 ? "s are" : " is"} drawn at the edge.`;
}

/** Returns a mark for each trial that did not fail and has both values. An outlier is an arrow. */
function dots(plot, list, xPositionOf, yColumn) {
  return list.flatMap((trial) => {
    const x = xPositionOf(trial);
    const y = scaleOf(yColumn).position(trial.get(yColumn));
    if (x === null || y === null || trial.hasFailed) return [];
    return [{ trial, points: [[plot.x(x), plot.y(y)]], shape: { 0: ARROW_DOWN, 1: ARROW_UP }[y] }];
  });
}

/** Draws the chosen metric against the step, for the trials whose curves are in the report. */
function curvesChart() {
  const { metric } = selection;
  // A curve has the metric's own name, without the prefix that its column may have needed.
  const names = [metric, metric.replace(/^metrics\//, "")];
  const curveOf = (trial) => {
    const curves = trial.sweep.curves[trial.id] ?? {};
    return names.map((name) => Object.hasOwn(curves, name) && curves[name]).find(Boolean);
  };
  const shown = trials.filter(curveOf);
  const points = shown.flatMap(curveOf);
  // If every trial reported only once, there are no curves to see.
  if (points.length <= shown.length) return;

  const steps = points.map(([step]) => step);
  const values = points.map(([, value]) => value);
  const xScale = numberScale(steps, { isWhole: steps.every(Number.isInteger) });
  const yScale = numberScale(values, { isMetric: true, mode: modeOf(metric) });
  const stored = sweeps.reduce((sum, sweep) => sum + Object.keys(sweep.curves).length, 0);
  const note =
    stored < trials.length &&
    `Shows ${countText(shown.length)} of ${countText(trials.length)}: the best, and a sample.`;
  const holder = card("half", `Learning curves of ${metric}`, [outliersNote(yScale), note]);
  const plot = new Plot(holder, 260);
  plot.axes(xScale, [...new Set(sweeps.map((sweep) => sweep.step_name))].join(" or "), yScale);
  const pixelsOf = (trial) =>
    curveOf(trial)
      .filter(([, value]) => isNumber(value))
      .map(([step, value]) => [plot.x(xScale.position(step)), plot.y(yScale.position(value))]);
  plot.draw(shown.map((trial) => ({ trial, points: pixelsOf(trial) })));
  legend(
    holder,
    leaders.map((trial) => ({ ...trial, trial })),
  );
}

/** Draws each trial's objective against when it ended, with a line for the best so far. */
function progressChart({ name, mode }) {
  const { shown, note } = sampleOf(
    trials.filter((trial) => trial.ended || trial.rank >= 0),
    MOST_DOTS,
  );
  const xScale = numberScale([0, ...trials.map((trial) => trial.ended)]);
  const yScale = scaleOf(name);
  const grey =
    !isComparison && trials.some((trial) => trial.isCutShort) && "Grey trials were cut short.";
  const holder = card("half", `Best ${name} over time`, [grey, outliersNote(yScale), note]);
  const plot = new Plot(holder, 260);
  plot.axes(xScale, "seconds", yScale);
  const xAt = (seconds) => plot.x(xScale.position(seconds));
  for (const sweep of sweeps.filter((one) =>
    one.objectives.some((objective) => objective.name === name),
  )) {
    const steps = improvements(sweep, name, mode).map((trial, index) => {
      const [x, y] = [xAt(trial.ended), plot.y(yScale.position(trial.get(name)))];
      return index ? `H${x}V${y}` : `M${x} ${y}`;
    });
    const end = sweep.ended.reduce((a, b) => Math.max(a, b), 0);
    if (steps.length) plot.path(`${steps.join("")}H${xAt(end)}`, sweep.colour, 1.5);
  }
  plot.draw(dots(plot, shown, (trial) => xScale.position(trial.ended), name));
  if (isComparison)
    legend(
      holder,
      sweeps.map(({ label, colour }) => ({ name: label, colour })),
    );
}

/** Returns the trials that were the best so far when they ended, in that order. */
function improvements(sweep, name, mode) {
  const ranked = sweep.ranked.map((id) => sweep.byId.get(id));
  // A trial that was cut short can be the best only in a sweep where no trial ran in full.
  const eligible = ranked.filter(
    (trial) => trial.isCutShort === ranked[0].isCutShort && isNumber(trial.get(name)),
  );
  const lossOf = (trial) => (mode === "min" ? trial.get(name) : -trial.get(name));
  const found = [];
  for (const trial of eligible.sort((a, b) => a.ended - b.ended)) {
    if (!found.length || lossOf(trial) < lossOf(found.at(-1))) found.push(trial);
  }
  return found;
}

/** Draws one objective against another, and rings the trials on the Pareto front. */
function frontChart(first, second) {
  const { shown, note } = sampleOf(trials, MOST_DOTS);
  const notes = ["Its trials are ringed.", outliersNote(scaleOf(first)), note];
  const plot = new Plot(card("half", `Pareto front: ${first} against ${second}`, notes), 260);
  const xPositionOf = (trial) => scaleOf(second).position(trial.get(second));
  plot.axes(scaleOf(second), second, scaleOf(first));
  const front = dots(
    plot,
    trials.filter((trial) => trial.isOnFront),
    xPositionOf,
    first,
  );
  const rings = front.map(({ points }) => pathOf(points) + RING);
  plot.path(rings.join(""), "var(--c0)", 1.2).classList.add("front");
  const withFront = new Set([...shown, ...front.map((mark) => mark.trial)]);
  plot.draw(dots(plot, [...withFront], xPositionOf, first));
  plot.addBrush(second);
}

/** Draws each trial as a line across a vertical axis for each objective and parameter. */
function parallelChart() {
  const metrics = [...objectives.map((objective) => objective.name), selection.metric];
  const names = [...new Set([...metrics, ...parameters.slice(0, MOST_PARAMETERS)])].filter(Boolean);
  const { shown, note } = sampleOf(trials, MOST_LINES);
  const help = "Drag along an axis to select. Below an axis means no value.";
  const holder = card("full", "Parallel coordinates", [help, note]);
  const plot = new Plot(
    holder,
    320,
    { left: 60, right: 50, top: 30, bottom: 22 },
    92 * names.length,
  );
  const xOf = (index) => plot.x(index / (names.length - 1));
  const yOf = (trial, name) => {
    const position =
      trial.hasFailed && !isConfig(name) ? null : scaleOf(name).position(trial.get(name));
    return position === null ? plot.bottom + 14 : plot.y(position);
  };
  const pixelsOf = (trial) => names.map((name, index) => [xOf(index), yOf(trial, name)]);
  plot.draw(shown.map((trial) => ({ trial, points: pixelsOf(trial) })));

  const room = xOf(1) - xOf(0) - 8;
  names.forEach((name, index) => {
    const x = xOf(index);
    plot.path(`M${x} ${plot.top}V${plot.bottom}`, "var(--soft)");
    plot.label(shortName(name), x, 14, "middle", Math.min(room, 100)).style.fill = "var(--text)";
    for (const { position, text, fullText } of scaleOf(name).ticks(5)) {
      const tick = plot.label(
        text,
        x - 4,
        plot.y(position) + 4,
        "end",
        index ? room : 56,
        fullText,
      );
      // An outline in the card's colour keeps the text legible over the lines.
      tick.style = "fill:var(--text);stroke:var(--card);stroke-width:3;paint-order:stroke";
    }
    plot.addBrush(name, x);
  });
}

/** Draws a bar for each of the most important parameters, if there are several to compare. */
function importancesChart(sweep) {
  const shares = Object.entries(sweep.importances).sort((a, b) => b[1] - a[1]);
  if (shares.length < 2) return;
  const shown = shares.slice(0, MOST_IMPORTANCES);
  const largest = shares[0][1];
  const holder = card("small", isComparison ? `Importances in ${sweep.label}` : "Importances", [
    `For ${sweep.objectives[0].name}.`,
    shown.length < shares.length && `The first ${shown.length} of ${shares.length}.`,
    "They allow for chance, so with few trials they are all alike.",
    sweep.cut_short.length && "Trials that were cut short tell only of their first steps.",
  ]);
  const plot = new Plot(holder, 16 * shown.length + 8, { left: 110, right: 36 });
  shown.forEach(([name, share], index) => {
    const y = 16 * index + 12;
    const end = plot.x(share / largest);
    plot.label(shortName(name), plot.left - 8, y + 4, "end", plot.left - 10);
    plot.path(`M${plot.left} ${y}H${end}`, isComparison ? sweep.colour : "var(--c1)", 8);
    plot.label(`${Math.round(100 * share)}%`, end + 8, y + 4, "start", 40);
  });
}

/** Draws the chosen metric against one parameter. Trials with no value are crosses above. */
function parameterChart(name) {
  const { metric } = selection;
  const { shown } = sampleOf(trials, MOST_DOTS);
  const xScale = scaleOf(name);
  const hasNoValue = (trial) => trial.hasFailed || isNotFinite(trial.get(metric));
  const strip = trials.some(hasNoValue) ? 18 : 0;
  const holder = card(
    "small",
    `${shortened(metric, 90)} against ${shortened(shortName(name), 110)}`,
  );
  const plot = new Plot(holder, 210, { top: 8 + strip });
  plot.axes(xScale, shortName(name), scaleOf(metric));
  const xPositionOf = (trial) => {
    const position = xScale.position(trial.get(name));
    // Trials with the same option would hide one another, so each is moved by a hash of its id.
    const jitter = (xScale.band ?? 0) * 0.5 * (((trial.id * 0.7548776662) % 1) - 0.5);
    return position === null ? null : position + jitter;
  };
  if (strip) {
    const label = plot.label(
      "died",
      plot.left - 4,
      14,
      "end",
      50,
      "died, or ended with no finite value",
    );
    label.style.fill = "var(--failed)";
  }
  const crosses = shown
    .filter((trial) => hasNoValue(trial) && xPositionOf(trial) !== null)
    .map((trial) => ({ trial, points: [[plot.x(xPositionOf(trial)), 10]], shape: CROSS }));
  plot.draw([...dots(plot, shown, xPositionOf, metric), ...crosses]);
  plot.addBrush(name);
}

/** Draws a lane for each slot, with a bar for each attempt and a tick where a worker ended. */
function timelineChart(sweep) {
  const { bars, marks: workerEnds, is_sampled: isSampled } = sweep.timeline;
  const attempts = Object.entries(bars).flatMap(([status, list]) =>
    // The trial is undefined if the report had no room for its row.
    list.map(([id, slot, start, end]) => ({ trial: sweep.byId.get(id), status, slot, start, end })),
  );
  if (!attempts.length) return;

  const slots = [...new Set(attempts.map(({ slot }) => slot))].sort((a, b) => a - b);
  const title = isComparison ? `Timeline of ${sweep.label}` : "Timeline by worker";
  const holder = card("full", title, [isSampled && "Shows a sample of the attempts."]);
  const lane = Math.min(Math.max(240 / slots.length, 3), 28);
  const plot = new Plot(holder, lane * slots.length + 44, { left: 30 });
  const xScale = numberScale([0, ...attempts.map(({ end }) => end)]);
  const positionOf = (slot) => 1 - (slots.indexOf(slot) + 0.5) / slots.length;
  const slotTicks = slots
    .filter((_, index) => index % Math.ceil(14 / lane) === 0)
    .map((slot) => ({ position: positionOf(slot), text: String(slot) }));
  plot.axes(xScale, "seconds", { ticks: () => slotTicks });

  const pointAt = (slot, time) => [plot.x(xScale.position(time)), plot.y(positionOf(slot))];
  const pixelsOf = ({ slot, start, end }) => [pointAt(slot, start), pointAt(slot, end)];
  const drawBars = (isIncluded, colour, opacity = 1) => {
    const parts = attempts.filter(isIncluded).map((attempt) => {
      const [[x, y], [endX]] = pixelsOf(attempt);
      // However short an attempt was, it gets a pixel.
      return `M${x.toFixed(1)} ${y}h${Math.max(endX - x - 0.5, 1).toFixed(1)}`;
    });
    const element = plot.path(parts.join(""), colour, lane * 0.6, opacity);
    element.style.strokeLinecap = "butt";
    element.classList.add("attempts");
  };
  const matches = ({ trial }) => !selection.isNarrowed || selection.matchingSet.has(trial);
  // Failures are drawn last, so that no other bar covers them.
  const statuses = Object.keys(bars).sort((a, b) => FAILURES.includes(a) - FAILURES.includes(b));
  drawBars((attempt) => !matches(attempt), "var(--faint)", 0.4);
  for (const status of statuses) {
    drawBars(
      (attempt) => attempt.status === status && matches(attempt),
      STATUS_COLOURS[status] ?? "var(--faint)",
    );
  }
  drawBars(({ trial }) => trial === selection.focus, "var(--text)");
  plot.marks = attempts
    .filter(({ trial }) => trial)
    .map((attempt) => ({ trial: attempt.trial, points: pixelsOf(attempt) }));

  const ticks = Object.values(workerEnds)
    .flat()
    .filter(([slot]) => slots.includes(slot))
    .map(([slot, time]) => pointAt(slot, time))
    .map(([x, y]) => `M${x} ${y - lane * 0.45}v${lane * 0.15}`);
  plot.path(ticks.join(""), "var(--text)", 2);
  legend(holder, [
    ...statuses.map((name) => ({ name, colour: STATUS_COLOURS[name] ?? "var(--soft)" })),
    ...Object.entries(workerEnds).map(([change, list]) => ({
      name: `${countText(list.length)} × worker ${change}`,
      colour: "var(--text)",
    })),
  ]);
}
