// The trials of every sweep on the page, and which of them are selected.
const sweeps = JSON.parse(document.getElementById("data").textContent);
const CONFIG = "config/";
const DEAD = ["failed", "crashed", "timed_out", "out_of_memory"];
const NOT_METRICS = ["trial_id", "sweep", "status", "attempts", "seed", "parent", "confirms", "origin.id"];
const isComparison = sweeps.length > 1;
const isNumber = (value) => typeof value === "number";
const isNotFinite = (value) => /^-?(nan|inf)$/.test(value);
const palette = (index) => `var(--c${index % 5})`;
const shortName = (column) => (column.startsWith(CONFIG) ? column.slice(CONFIG.length) : column);

function cellText(value) {
  if (!isNumber(value) || Number.isInteger(value)) return String(value ?? "");
  return String(Number(value.toPrecision(6)));
}

const trials = sweeps.flatMap((sweep, index) => {
  const isUnique = sweeps.filter((other) => other.folder === sweep.folder).length === 1;
  sweep.label = isUnique ? sweep.folder : `${sweep.folder} (${index + 1})`;
  sweep.colour = palette(index + 1); // The first colour is too like that of failures.
  const places = new Map(sweep.columns.map((name, place) => [name, place]));
  const [cutShort, front] = [new Set(sweep.cut_short), new Set(sweep.front)];
  const own = sweep.rows.map((row, place) => ({
    sweep,
    id: row[0],
    name: isComparison ? `${sweep.label} ${row[0]}` : `trial ${row[0]}`,
    ended: sweep.ended[place],
    isDead: DEAD.includes(row[1]),
    isCutShort: cutShort.has(row[0]),
    isOnFront: front.has(row[0]),
    get: (column) => (isComparison && column === "sweep" ? sweep.label : (row[places.get(column)] ?? null)),
  }));
  sweep.byId = new Map(own.map((trial) => [trial.id, trial]));
  for (const trial of own) trial.hasDiverged = sweep.objectives.some(({ name }) => isNotFinite(trial.get(name)));
  sweep.ranked.forEach((id, rank) => (sweep.byId.get(id).rank = rank));
  const leaders = sweep.leaders.slice(0, isComparison ? 1 : 5).map((id) => sweep.byId.get(id));
  leaders.forEach((trial, place) => (trial.colour = isComparison ? sweep.colour : palette(place)));
  return own;
});
const byRank = (a, b) => (a.rank ?? Infinity) - (b.rank ?? Infinity) || 0;
const leaders = trials.filter((trial) => trial.colour).sort(byRank);
const columns = [...new Set(["trial_id", ...(isComparison ? ["sweep"] : []), ...sweeps.flatMap((s) => s.columns)])];
const objectives = [...new Map(sweeps.flatMap((s) => s.objectives).reverse().map((o) => [o.name, o])).values()].reverse();
const modeOf = (column) => objectives.find((objective) => objective.name === column)?.mode;
const importance = (column) => Math.max(...sweeps.map((sweep) => sweep.importances[column] ?? -1));
const parameters = columns
  .filter((column) => column.startsWith(CONFIG) && trials.some((t) => t.get(column) !== trials[0].get(column)))
  .sort((a, b) => importance(b) - importance(a));
const metrics = [
  ...new Set([
    ...objectives.map((objective) => objective.name),
    ...sweeps.flatMap((sweep) => Object.values(sweep.curves).flatMap(Object.keys)),
    ...columns.filter((c) => !c.startsWith(CONFIG) && !NOT_METRICS.includes(c) && trials.some((t) => isNumber(t.get(c)))),
  ]),
];

const view = {
  metric: metrics[0],
  focus: null, // The trial that was clicked.
  brushes: new Map(), // For a column, the span of its axis from 0 to 1, and that axis's scale.
  cause: null, // The trials of the cause of failure that is unfolded.
  matching: trials,
  isNarrowed: false,
  problem: "",
};

const COMPARISONS = {
  ">=": (a, b) => a >= b, "<=": (a, b) => a <= b, "!=": (a, b) => a !== b, "==": (a, b) => a === b,
  ">": (a, b) => a > b, "<": (a, b) => a < b, "=": (a, b) => a === b,
};

function columnCalled(given) {
  const names = [given, given.replaceAll("/", ".")];
  const whole = names.flatMap((name) => [name, CONFIG + name, `trial_${name}`]);
  return whole.find((column) => columns.includes(column)) ?? columns.find((column) => column.endsWith(`.${given}`));
}

function testFor(term) {
  const id = term.match(/^(?:#|trial\s*)?(\d+)$/i);
  if (id) return (trial) => trial.id === Number(id[1]);
  // A name may itself have a sign in it, so each sign is tried in turn.
  const splits = [...term.matchAll(/>=|<=|!=|==|>|<|=/g)].map(({ 0: sign, index }) => [term.slice(0, index).trim(), sign, term.slice(index + sign.length).trim()]);
  const [name, sign, given] = splits.find(([name, , given]) => given && columnCalled(name)) ?? splits[0] ?? [];
  const column = given && columnCalled(name);
  if (!column) {
    if (name && given) view.problem = `No column is called ${name}. `;
    const wanted = term.toLowerCase();
    return (trial) => columns.some((c) => cellText(trial.get(c)).toLowerCase().includes(wanted));
  }
  const text = given.replace(/^["']|["']$/g, "").toLowerCase();
  const isOrder = /[<>]/.test(sign);
  return (trial) => {
    const value = trial.get(column);
    if (!isNumber(value)) return !isOrder && COMPARISONS[sign](String(value).toLowerCase(), text);
    // The table rounds, so what it shows counts as equal too.
    const isAsShown = !isOrder && Number(cellText(value)) === Number(text);
    return COMPARISONS[sign](isAsShown ? Number(text) : value, Number(text));
  };
}

function narrow(filterText) {
  view.problem = "";
  const termsOf = (text, separator) => text.split(separator).map((term) => term.trim()).filter(Boolean);
  const alternatives = termsOf(filterText, /\s+or\s+|\|\|/i).map((part) => termsOf(part, /\s+and\s+|&&|,\s/i).map(testFor));
  const tests = alternatives.length ? [(trial) => alternatives.some((all) => all.every((test) => test(trial)))] : [];
  if (view.cause) tests.push((trial) => view.cause.has(trial));
  for (const [column, { span, scale }] of view.brushes) {
    tests.push((trial) => {
      const place = scale.place(trial.get(column));
      return place !== null && place >= span[0] && place <= span[1];
    });
  }
  view.isNarrowed = tests.length > 0;
  view.matching = trials.filter((trial) => tests.every((test) => test(trial)));
  view.chosen = new Set(view.matching);
}
