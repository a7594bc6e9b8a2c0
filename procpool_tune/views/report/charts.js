// The charts. Each is a function that draws a `Plot` in a card of cards.js.
//
// Charts keep no state: whenever anything changes, `drawCharts` makes them all again. To keep
// that quick, each draws a bounded number of trials. To add a chart, list it in `drawCharts`.

import { showCards } from "./cards.js";
import { addButton } from "./dom.js";
import {
  cellText,
  countText,
  FAILURES,
  isComparison,
  isConfig,
  isNotFinite,
  isNumber,
  modeOf,
  objectives,
  parameters,
  shortName,
  sweeps,
  trials,
} from "./model.js";
import { kindOf, pathOf, shortened } from "./plot.js";
import { numberScale, scaleOf } from "./scales.js";
import { choose, selection, view } from "./selection.js";

export const MOST_DOTS = 10000;
export const MOST_PARAMETERS = 24;
export const MOST_FRONTS = 6;
const MOST_LINES = 1500;
const MOST_IMPORTANCES = 12;

// Each of these draws a symbol around a path's current point.
const CROSS = "m-3 -3l6 6m0 -6l-6 6";
const ARROW_UP = "m-4 4l4 -6l4 6z";
const ARROW_DOWN = "m-4 -4l4 6l4 -6z";
const SQUARE = "m-3 -3h6v6h-6z";
const DIAMOND = "m0 -4l4 4l-4 4l-4 -4z";
const RING = "m-6 0a6 6 0 1 0 12 0a6 6 0 1 0 -12 0";

const STATUS_COLOURS = {
  running: "var(--running)",
  completed: "var(--c0)",
  stopped: "var(--trial)",
  failed: "var(--failed)",
  crashed: "var(--c4)",
  timed_out: "var(--c1)",
  out_of_memory: "var(--c3)",
};

export function drawCharts() {
  const { metric } = selection;
  const charts = [];
  const list = (size, title, chart, ...given) =>
    charts.push({ size, title, draw: (card) => chart(card, ...given) });
  const within = (sweep) => (isComparison ? ` in ${sweep.label}` : "");
  // If every trial reported only once, there are no curves to see.
  if (metric && trials.some((trial) => curveOf(trial)?.length > 1)) {
    list("half", `Learning curves of ${metric}`, curvesChart);
  }
  for (const goal of objectives) list("half", `Best ${goal.name} over time`, progressChart, goal);
  for (const pair of objectivePairs().slice(0, MOST_FRONTS)) {
    list("half", `Pareto front: ${pair.join(" against ")}`, frontChart, ...pair);
  }
  if (parameters.length && metric) list("full", "Parallel coordinates", parallelChart);
  for (const sweep of sweeps.filter((one) => Object.keys(one.analysis.importances).length > 1)) {
    list("small", `Importances${within(sweep)}`, importancesChart, sweep);
  }
  for (const name of metric ? parameters.slice(0, MOST_PARAMETERS) : []) {
    const title = `${shortened(metric, 90)} against ${shortened(shortName(name), 110)}`;
    list("small", title, parameterChart, name);
  }
  for (const sweep of sweeps.filter((one) => Object.keys(one.timeline.bars).length)) {
    list("full", `Timeline by worker${within(sweep)}`, timelineChart, sweep);
  }
  showCards(charts);
}

/** Returns each pair of objectives of the first sweep that has several. */
function objectivePairs() {
  const sweep = sweeps.find((one) => one.objectives.length > 1);
  const names = sweep?.objectives.map((objective) => objective.name) ?? [];
  return names.flatMap((first, index) => names.slice(index + 1).map((second) => [first, second]));
}

/** Returns the legend of a plot's marks: its leaders, and then each kind of trial that it has. */
function legendOf({ marks }, nameOf = (trial) => trial.name) {
  const hasLines = marks.some(({ points }) => points.length > 1);
  const [drawn, kinds] = [new Set(), new Map()];
  for (const { trial, shape } of marks) {
    drawn.add(trial);
    if (shape === SQUARE) kinds.set("carried", { colour: "var(--trial)", shape });
    if (shape === DIAMOND) kinds.set("confirming", { colour: "var(--trial)", shape });
    if (selection.leaders.has(trial) || trial === selection.focus) continue;
    const { name, colour } = kindOf(trial);
    kinds.set(name, { colour, shape: shape === CROSS ? CROSS : undefined, dashes: "none" });
  }
  const named = new Map(selection.leaders);
  if (!named.has(selection.focus))
    named.set(selection.focus, { colour: "var(--text)", dashes: "none" });
  return [
    ...[...named]
      .filter(([trial]) => drawn.has(trial))
      .map(([trial, style]) => ({ ...style, trial, name: nameOf(trial) })),
    ...[...kinds].sort().map(([name, style]) => ({ ...style, name })),
  ].map((entry) => (hasLines ? entry : { ...entry, dashes: undefined }));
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
    selection.leaders.has(trial) ||
    trial.status === "running" ||
    trial === selection.focus ||
    trial.rank < most / 20 ||
    isSampledMatch(trial);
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
    const marked = trial.isCarried ? SQUARE : trial.isConfirming ? DIAMOND : undefined;
    const shape = { 0: ARROW_DOWN, 1: ARROW_UP }[y] ?? marked;
    return [{ trial, points: [[plot.x(x), plot.y(y)]], shape }];
  });
}

/** Returns a trial's [step, value] pairs of the chosen metric, if the page has them. */
function curveOf(trial) {
  const curves = trial.sweep.curves[trial.id];
  if (!curves) return undefined;
  // A curve has the metric's own name, without the prefix that its column may have needed.
  const names = [selection.metric, selection.metric.replace(/^metrics\//, "")];
  const name = names.find((one) => Object.hasOwn(curves, one));
  return name && curves[name].filter(([, value]) => isNumber(value));
}

/** Returns the ends of the curves' two axes, if the user has zoomed or fitted them. */
function curveEnds() {
  if (view.zoom.length === 4 && view.zoom.every(isNumber))
    return [view.zoom.slice(0, 2), view.zoom.slice(2)];
  // Good curves start alike and far from where they end, so only their second halves are fitted.
  const points = (view.fit ? [...selection.leaders.keys(), selection.focus ?? []].flat() : [])
    .map((trial) => curveOf(trial) || [])
    .flatMap((curve) => curve.slice(Math.floor((curve.length - 1) / 2)));
  const along = (axis) => points.map((point) => point[axis]);
  return points.length
    ? [0, 1].map((axis) => [Math.min(...along(axis)), Math.max(...along(axis))])
    : [];
}

/** Draws the chosen metric against the step, for the trials whose curves are in the report. */
function curvesChart(card) {
  const { metric, leaders } = selection;
  const curves = new Map(
    trials.map((trial) => [trial, curveOf(trial)]).filter(([, c]) => c?.length),
  );
  const points = [...curves.values()].flat();
  const steps = points.map(([step]) => step);
  const values = points.map(([, value]) => value);
  const [across, along] = curveEnds();
  const xScale = numberScale(steps, { isWhole: steps.every(Number.isInteger), ends: across });
  const yScale = numberScale(values, { isMetric: true, mode: modeOf(metric), ends: along });
  const stored = sweeps.reduce((sum, sweep) => sum + Object.keys(sweep.curves).length, 0);
  const note =
    stored < trials.length &&
    `Shows ${countText(curves.size)} of ${countText(trials.length)}: the best, and a sample.`;
  const plot = card.plot(["Drag to zoom.", outliersNote(yScale), note], 280);
  const stepName = [...new Set(sweeps.map((sweep) => sweep.step_name))].join(" or ");
  plot.axes(xScale, stepName, yScale, metric);
  const pixelOf = ([step, value]) => [
    plot.x(xScale.position(step)),
    plot.y(yScale.position(value)),
  ];
  plot.draw(
    [...curves].map(([trial, curve]) => ({ trial, points: curve.map(pixelOf) })),
    Boolean(across),
  );
  plot.addZoom(xScale, yScale);
  plot.tipLines = (nearest, [x]) =>
    [...new Set([...leaders.keys(), selection.focus, nearest])]
      .filter((trial) => curves.has(trial))
      .map((trial) => {
        const distance = (point) => Math.abs(pixelOf(point)[0] - x);
        const [step, value] = curves
          .get(trial)
          .reduce((a, b) => (distance(b) < distance(a) ? b : a));
        const text = `${trial.name}: ${cellText(value)} at ${stepName} ${cellText(step)}`;
        return { text, colour: leaders.get(trial)?.colour };
      });
  const last = (trial) => cellText(curves.get(trial).at(-1)[1]);
  card.legend(legendOf(plot, (trial) => `${trial.name}: ${last(trial)}`));
  const isZoomed = view.fit || view.zoom.length > 0;
  const toggle = () => choose({ fit: !isZoomed, zoom: [] });
  addButton(card.tools, isZoomed ? "Show all" : "Fit the best", toggle);
}

/** Draws each trial's objective against when it ended, with a line for the best so far. */
function progressChart(card, { name, mode }) {
  const { shown, note } = sampleOf(
    trials.filter((trial) => trial.ended || trial.rank >= 0),
    MOST_DOTS,
  );
  const xScale = numberScale([0, ...trials.map((trial) => trial.ended)]);
  const yScale = scaleOf(name);
  const plot = card.plot([outliersNote(yScale), note], 280);
  plot.columns = [name];
  plot.axes(xScale, "seconds", yScale, name);
  const xAt = (seconds) => plot.x(xScale.position(seconds));
  for (const sweep of sweeps.filter((one) =>
    one.objectives.some((objective) => objective.name === name),
  )) {
    const steps = improvements(sweep, name, mode).map((trial, index) => {
      const [x, y] = [xAt(trial.ended), plot.y(yScale.position(trial.get(name)))];
      return index ? `H${x}V${y}` : `M${x} ${y}`;
    });
    const end = [...sweep.byId.values()].reduce((most, trial) => Math.max(most, trial.ended), 0);
    if (steps.length) plot.path(`${steps.join("")}H${xAt(end)}`, sweep.colour, 1.5);
  }
  plot.draw(dots(plot, shown, (trial) => xScale.position(trial.ended), name));
  card.legend(legendOf(plot));
}

/** Returns the trials that were the best so far when they ended, in that order. */
function improvements(sweep, name, mode) {
  const { ranked } = sweep;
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
function frontChart(card, first, second) {
  const { shown, note } = sampleOf(trials, MOST_DOTS);
  const notes = ["Its trials are ringed.", outliersNote(scaleOf(first)), note];
  const plot = card.plot(notes, 280);
  plot.columns = [first, second];
  const xPositionOf = (trial) => scaleOf(second).position(trial.get(second));
  plot.axes(scaleOf(second), second, scaleOf(first), first);
  const front = dots(
    plot,
    trials.filter((trial) => trial.isOnFront),
    xPositionOf,
    first,
  );
  const rings = front.map(({ points }) => pathOf(points) + RING);
  plot.path(rings.join(""), "var(--text)", 1.2).classList.add("front");
  const withFront = new Set([...shown, ...front.map((mark) => mark.trial)]);
  plot.draw(dots(plot, [...withFront], xPositionOf, first));
  plot.addBrush(second);
  card.legend([...legendOf(plot), { name: "on the front", colour: "var(--text)", shape: RING }]);
  addButton(card.tools, "Select the front", () => choose({ filter: "front" }));
}

/** Draws each trial as a line across a vertical axis for each objective and parameter. */
function parallelChart(card) {
  const metrics = [...objectives.map((objective) => objective.name), selection.metric];
  const names = [...new Set([...metrics, ...parameters.slice(0, MOST_PARAMETERS)])].filter(Boolean);
  const { shown, note } = sampleOf(trials, MOST_LINES);
  const help = "Drag along an axis to select. Below an axis means no value.";
  const plot = card.plot(
    [help, note],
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

  plot.columns = names;
  card.legend(legendOf(plot));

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

/** Draws a bar for each of the most important parameters. */
function importancesChart(card, sweep) {
  const shares = Object.entries(sweep.analysis.importances).sort((a, b) => b[1] - a[1]);
  const shown = shares.slice(0, MOST_IMPORTANCES);
  const largest = shares[0][1];
  const notes = [
    shown.length < shares.length && `The first ${shown.length} of ${shares.length}.`,
    "These are estimates. With few trials, even a wide gap may be chance.",
    sweep.analysis.has_adaptive_trials &&
      "The searcher chose these trials, so the shares can mislead. Random search gives sound ones.",
    sweep.ranked.some((trial) => trial.isCutShort) &&
      "Trials that were cut short tell only of their first steps.",
  ];
  const plot = card.plot(notes, 16 * shown.length + 30, { left: 110, right: 40 });
  const axisName = `importance for ${sweep.objectives[0].name}`;
  plot.label(axisName, plot.width / 2, plot.bottom + 30, "middle", plot.width);
  shown.forEach(([name, share], index) => {
    const y = 16 * index + 12;
    const end = plot.x(share / largest);
    plot.label(shortName(name), plot.left - 8, y + 4, "end", plot.left - 10);
    plot.path(`M${plot.left} ${y}H${end}`, sweep.colour, 8);
    plot.label(`${Math.round(100 * share)}%`, end + 8, y + 4, "start", 40);
  });
}

/** Draws the chosen metric against one parameter. Trials with no value are crosses above. */
function parameterChart(card, name) {
  const { metric } = selection;
  const { shown } = sampleOf(trials, MOST_DOTS);
  const xScale = scaleOf(name);
  const hasNoValue = (trial) => trial.hasFailed || isNotFinite(trial.get(metric));
  const strip = trials.some(hasNoValue) ? 18 : 0;
  const searched = sweeps.map((sweep) => sweep.ranges[name]?.text).filter(Boolean);
  const note = searched.length && `Searched: ${shortened([...new Set(searched)].join("; "), 500)}`;
  const plot = card.plot([note], 210, { top: 8 + strip });
  plot.columns = [name, metric];
  plot.axes(xScale, shortName(name), scaleOf(metric), metric);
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
  card.legend(legendOf(plot));
}

/** Draws a lane for each slot, with a bar for each attempt and a tick where a worker ended. */
function timelineChart(card, sweep) {
  const { bars, marks: workerEnds, is_sampled: isSampled } = sweep.timeline;
  const attempts = Object.entries(bars).flatMap(([status, list]) =>
    // The trial is undefined if the report had no room for its row.
    list.map(([id, slot, start, end]) => ({ trial: sweep.byId.get(id), status, slot, start, end })),
  );
  const slots = [...new Set(attempts.map(({ slot }) => slot))].sort((a, b) => a - b);
  const lane = Math.min(Math.max(240 / slots.length, 3), 28);
  const plot = card.plot(
    [isSampled && "Shows a sample of the attempts."],
    Math.max(lane * slots.length, 48) + 44,
    { left: 44 },
  );
  const xScale = numberScale([0, ...attempts.map(({ end }) => end)]);
  const positionOf = (slot) => 1 - (slots.indexOf(slot) + 0.5) / slots.length;
  const slotTicks = slots
    .filter((_, index) => index % Math.ceil(14 / lane) === 0)
    .map((slot) => ({ position: positionOf(slot), text: String(slot) }));
  plot.axes(xScale, "seconds", { ticks: () => slotTicks }, "worker");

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
  card.legend([
    ...statuses.map((name) => ({ name, colour: STATUS_COLOURS[name] ?? "var(--soft)" })),
    ...Object.entries(workerEnds).map(([change, list]) => ({
      name: `${countText(list.length)} × worker ${change}`,
      colour: "var(--text)",
    })),
  ]);
}
