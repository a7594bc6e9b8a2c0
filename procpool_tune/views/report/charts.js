// Each chart is a function that fills a card.
const MOST_DOTS = 10000, MOST_LINES = 1500, MOST_PARAMETERS = 24, MOST_FRONTS = 6;
const CROSS = "m-3 -3l6 6m0 -6l-6 6", UP = "m-4 4l4 -6l4 6z", DOWN = "m-4 -4l4 6l4 -6z";
const STATUS_COLOURS = {
  completed: "var(--c1)", stopped: "var(--trial)", failed: "var(--dead)", crashed: "var(--c4)",
  timed_out: "var(--c0)", out_of_memory: "var(--c3)",
};
const count = (number) => number.toLocaleString("en");

function card(size, title, notes = []) {
  const section = add(document.getElementById("charts"), "section", "", { class: size });
  const heading = add(section, "h2", `${title} `);
  add(heading, "span", notes.filter(Boolean).join(" "), { class: "note" });
  return add(section, "div", "", { class: "scroll" });
}

function legend(holder, entries) {
  const line = add(holder.parentNode, "div", "", { class: "legend" });
  for (const { name, colour, trial } of entries) {
    const entry = add(line, trial ? "button" : "span", `● ${name}`, { style: `color:${colour}` });
    if (trial) entry.onclick = () => onPick(trial);
  }
}

// All if there is room, or else those that matter and a sample.
function some(list, most) {
  if (list.length <= most) return [list, ""];
  const isDrawn = (trial, share) => (trial.id * 0.6180339887) % 1 < share;
  const matters = (trial) =>
    trial.colour || trial === view.focus || trial.rank < most / 20 ||
    (view.isNarrowed && view.chosen.has(trial) && isDrawn(trial, most / view.matching.length));
  const kept = list.filter((trial) => matters(trial) || isDrawn(trial, most / list.length));
  return [kept, `Shows ${count(kept.length)} of ${count(list.length)}.`];
}

const beyondNote = ({ beyond }) => beyond && `${count(beyond)} far-off value${beyond > 1 ? "s are" : " is"} drawn at the edge.`;
const edgeShape = (place) => ({ 0: DOWN, 1: UP })[place];

function dots(plot, list, xPlace, column) {
  return list.flatMap((trial) => {
    const [x, y] = [xPlace(trial), scaleOf(column).place(trial.get(column))];
    return x === null || y === null || trial.isDead ? [] : [{ trial, points: [[plot.x(x), plot.y(y)]], shape: edgeShape(y) }];
  });
}

function progressChart({ name, mode }) {
  const [list, note] = some(trials.filter((trial) => trial.ended || trial.rank >= 0), MOST_DOTS);
  const [xScale, yScale] = [numberScale([0, ...trials.map((trial) => trial.ended)]), scaleOf(name)];
  const grey = !isComparison && trials.some((trial) => trial.isCutShort) && "Grey trials were cut short.";
  const holder = card("half", `Best ${name} over time`, [grey, beyondNote(yScale), note]);
  const plot = new Plot(holder, 260);
  plot.axes(xScale, "seconds", yScale);
  for (const sweep of sweeps.filter((one) => one.ranked.length && one.objectives.some((o) => o.name === name))) {
    const ranked = sweep.ranked.map((id) => sweep.byId.get(id));
    const rivals = ranked.filter((trial) => trial.isCutShort === ranked[0].isCutShort).sort((a, b) => a.ended - b.ended);
    let [best, d] = [null, ""];
    for (const trial of rivals) {
      const value = trial.get(name);
      if (!isNumber(value) || (best !== null && (mode === "min" ? value >= best : value <= best))) continue;
      const [x, y] = [plot.x(xScale.place(trial.ended)), plot.y(yScale.place((best = value)))];
      d += d ? `H${x}V${y}` : `M${x} ${y}`;
    }
    const end = sweep.ended.reduce((a, b) => Math.max(a, b), 0);
    if (d) plot.path(`${d}H${plot.x(xScale.place(end))}`, sweep.colour, 1.5);
  }
  plot.draw(dots(plot, list, (trial) => xScale.place(trial.ended), name));
  if (isComparison) legend(holder, sweeps.map(({ label, colour }) => ({ name: label, colour })));
}

function curvesChart() {
  const curveOf = (trial) => {
    const curves = trial.sweep.curves[trial.id] ?? {};
    return [view.metric, view.metric.replace(/^metrics\//, "")].map((name) => Object.hasOwn(curves, name) && curves[name]).find(Boolean);
  };
  const list = trials.filter(curveOf);
  const points = list.flatMap(curveOf);
  if (points.length <= list.length) return;
  const xScale = numberScale(points.map(([step]) => step), { isWhole: true });
  const yScale = numberScale(points.map(([, value]) => value), { isMetric: true, mode: modeOf(view.metric) });
  const stored = sweeps.reduce((sum, sweep) => sum + Object.keys(sweep.curves).length, 0);
  const note = stored < trials.length && `Shows ${count(list.length)} of ${count(trials.length)}: the best, and a sample.`;
  const holder = card("half", `Learning curves of ${view.metric}`, [beyondNote(yScale), note]);
  const plot = new Plot(holder, 260);
  plot.axes(xScale, "step", yScale);
  const pixels = ([step, value]) => [plot.x(xScale.place(step)), plot.y(yScale.place(value))];
  plot.draw(list.map((trial) => ({ trial, points: curveOf(trial).filter(([, value]) => isNumber(value)).map(pixels) })));
  legend(holder, leaders.map((trial) => ({ ...trial, trial })));
}

function frontChart(first, second) {
  const [list, note] = some(trials, MOST_DOTS);
  const holder = card("half", `Pareto front: ${first} against ${second}`, ["Its trials are ringed.", beyondNote(scaleOf(first)), note]);
  const plot = new Plot(holder, 260);
  const xPlace = (trial) => scaleOf(second).place(trial.get(second));
  plot.axes(scaleOf(second), second, scaleOf(first));
  const front = dots(plot, trials.filter((trial) => trial.isOnFront), xPlace, first);
  plot.path(front.map(({ points }) => `${pathOf(points)}m-6 0a6 6 0 1 0 12 0a6 6 0 1 0 -12 0`).join(""), "var(--c0)", 1.2).classList.add("front");
  plot.draw(dots(plot, [...new Set([...list, ...front.map((mark) => mark.trial)])], xPlace, first));
  plot.brush(second);
}

function parallelChart() {
  const names = [...new Set([...objectives.map((objective) => objective.name), view.metric, ...parameters.slice(0, MOST_PARAMETERS)])].filter(Boolean);
  const [list, note] = some(trials, MOST_LINES);
  const holder = card("full", "Parallel coordinates", ["Drag along an axis to select. Below an axis means no value.", note]);
  const plot = new Plot(holder, 320, { left: 60, right: 50, top: 30, bottom: 22 }, 92 * names.length);
  const xOf = (index) => plot.x(index / (names.length - 1));
  const room = xOf(1) - xOf(0) - 8;
  const yOf = (trial, name) => {
    const place = trial.isDead && !name.startsWith(CONFIG) ? null : scaleOf(name).place(trial.get(name));
    return place === null ? plot.bottom + 14 : plot.y(place);
  };
  plot.draw(list.map((trial) => ({ trial, points: names.map((name, index) => [xOf(index), yOf(trial, name)]) })));
  names.forEach((name, index) => {
    plot.path(`M${xOf(index)} ${plot.top}V${plot.bottom}`, "var(--soft)");
    plot.label(shortName(name), xOf(index), 14, "middle", Math.min(room, 100)).style.fill = "var(--text)";
    for (const { place, text, whole } of scaleOf(name).ticks(5)) {
      const tick = plot.label(text, xOf(index) - 4, plot.y(place) + 4, "end", index ? room : 56, whole);
      tick.style = "fill:var(--text);stroke:var(--card);stroke-width:3;paint-order:stroke";
    }
    plot.brush(name, xOf(index));
  });
}

function importancesChart(sweep) {
  const shares = Object.entries(sweep.importances).sort((a, b) => b[1] - a[1]);
  const shown = shares.slice(0, 12);
  const notes = [`For ${sweep.objectives[0].name}.`, shown.length < shares.length && `The first ${shown.length} of ${shares.length}.`];
  if (shares[0][1] < 1.02 * shares.at(-1)[1]) notes.push("None stands out.");
  if (sweep.cut_short.length) notes.push("Trials that were cut short tell only of their first steps.");
  const holder = card("small", isComparison ? `Importances in ${sweep.label}` : "Importances", notes);
  const plot = new Plot(holder, 16 * shown.length + 8, { left: 110, right: 36 });
  shown.forEach(([name, share], index) => {
    const [y, end] = [16 * index + 12, plot.x(share / shown[0][1])];
    plot.label(shortName(name), plot.left - 8, y + 4, "end", plot.left - 10);
    plot.path(`M${plot.left} ${y}H${end}`, isComparison ? sweep.colour : "var(--c1)", 8);
    plot.label(`${Math.round(100 * share)}%`, end + 8, y + 4, "start", 40);
  });
}

function parameterChart(name) {
  const [list] = some(trials, MOST_DOTS);
  const [xScale, yScale] = [scaleOf(name), scaleOf(view.metric)];
  const isLost = (trial) => trial.isDead || isNotFinite(trial.get(view.metric));
  const strip = trials.some(isLost) ? 18 : 0;
  const holder = card("small", `${shortened(view.metric, 90)} against ${shortened(shortName(name), 110)}`);
  const plot = new Plot(holder, 210, { top: 8 + strip });
  plot.axes(xScale, shortName(name), yScale);
  // Trials with the same option would hide one another.
  const xPlace = (trial) => {
    const place = xScale.place(trial.get(name));
    return place === null ? null : place + (xScale.band ?? 0) * 0.5 * (((trial.id * 0.7548776662) % 1) - 0.5);
  };
  const lost = list.filter((trial) => isLost(trial) && xPlace(trial) !== null);
  if (strip) plot.label("died", plot.left - 4, 14, "end", 50, "died, or ended with no finite value").style.fill = "var(--dead)";
  plot.draw([...dots(plot, list, xPlace, view.metric), ...lost.map((trial) => ({ trial, points: [[plot.x(xPlace(trial)), 10]], shape: CROSS }))]);
  plot.brush(name);
}

function timelineChart(sweep) {
  const { bars, marks, is_sampled } = sweep.timeline;
  const all = Object.values(bars).flat();
  if (!all.length) return;
  const slots = [...new Set(all.map((bar) => bar[1]))].sort((a, b) => a - b);
  const title = isComparison ? `Timeline of ${sweep.label}` : "Timeline by worker";
  const holder = card("full", title, [is_sampled && "Shows a sample of the attempts."]);
  const lane = Math.min(Math.max(240 / slots.length, 3), 28);
  const plot = new Plot(holder, lane * slots.length + 44, { left: 30 });
  const xScale = numberScale([0, ...all.map((bar) => bar[3])]);
  const placeOf = (slot) => 1 - (slots.indexOf(slot) + 0.5) / slots.length;
  const labelled = slots.filter((_, index) => index % Math.ceil(14 / lane) === 0);
  plot.axes(xScale, "seconds", { ticks: () => labelled.map((slot) => ({ place: placeOf(slot), text: String(slot) })) });
  const ends = ([, slot, ...times]) => times.map((time) => [plot.x(xScale.place(time)), plot.y(placeOf(slot))]);
  const paint = (list, colour, opacity) => {
    // However short a trial was, it gets a pixel.
    const d = list.map(ends).map(([[x, y], [end]]) => `M${x.toFixed(1)} ${y}h${Math.max(end - x - 0.5, 1).toFixed(1)}`);
    const element = plot.path(d.join(""), colour, lane * 0.6, opacity);
    element.style.strokeLinecap = "butt";
    element.classList.add("attempts");
  };
  const isChosen = ([id]) => !view.isNarrowed || view.chosen.has(sweep.byId.get(id));
  const kinds = Object.keys(bars).sort((a, b) => DEAD.includes(a) - DEAD.includes(b));
  paint(all.filter((bar) => !isChosen(bar)), "var(--faint)", 0.4);
  for (const status of kinds) paint(bars[status].filter(isChosen), STATUS_COLOURS[status] ?? "var(--faint)", 1);
  paint(all.filter(([id]) => sweep.byId.get(id) === view.focus), "var(--text)", 1);
  const losses = Object.values(marks).flat().filter(([slot]) => slots.includes(slot));
  const ticks = losses.map(([slot, time]) => `M${plot.x(xScale.place(time))} ${plot.y(placeOf(slot)) - lane * 0.45}v${lane * 0.15}`);
  plot.path(ticks.join(""), "var(--text)", 2);
  plot.marks = all.filter(([id]) => sweep.byId.has(id)).map((bar) => ({ trial: sweep.byId.get(bar[0]), points: ends(bar) }));
  legend(holder, [
    ...kinds.map((name) => ({ name, colour: STATUS_COLOURS[name] ?? "var(--soft)" })),
    ...Object.entries(marks).map(([change, list]) => ({ name: `${count(list.length)} × worker ${change}`, colour: "var(--text)" })),
  ]);
}

function drawCharts() {
  const charts = document.getElementById("charts");
  // The page would otherwise grow short for a moment, and lose its place.
  charts.style.minHeight = `${charts.offsetHeight}px`;
  const scrolled = [...charts.querySelectorAll(".scroll")].map((holder) => holder.scrollLeft);
  charts.replaceChildren();
  if (view.metric) curvesChart();
  objectives.forEach(progressChart);
  const names = sweeps.find((sweep) => sweep.objectives.length > 1)?.objectives.map((objective) => objective.name) ?? [];
  const pairs = names.flatMap((first, index) => names.slice(index + 1).map((second) => [first, second]));
  pairs.slice(0, MOST_FRONTS).forEach((pair) => frontChart(...pair));
  if (parameters.length && view.metric) parallelChart();
  sweeps.filter((sweep) => Object.keys(sweep.importances).length > 1).forEach(importancesChart);
  if (view.metric) parameters.slice(0, MOST_PARAMETERS).forEach(parameterChart);
  sweeps.forEach(timelineChart);
  charts.querySelectorAll(".scroll").forEach((holder, index) => (holder.scrollLeft = scrolled[index] ?? 0));
  charts.style.minHeight = "";
}
