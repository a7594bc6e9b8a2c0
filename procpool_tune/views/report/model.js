// The sweeps and trials on the page, read from the JSON that contents.py made.
//
// `load` fills the lists here, again each time that a live page gets news. It changes them in place,
// so that other modules can import them. What the user has selected is in selection.js. A
// page may compare several sweeps with different columns. Their trials are pooled in one list, and
// `trial.get(column)` gives null for a column that a trial lacks.

/**
 * One sweep, as `Contents.data` gives it. Trials are named by their ids.
 * @typedef {object} Sweep
 * @property {string} folder
 * @property {number} began When the sweep was made, which tells it from any other.
 * @property {number} trials How many trials the sweep has, which may be more than `rows` holds.
 * @property {{name: string, mode: "min" | "max"}[]} objectives Each name is that of a column.
 * @property {string[]} columns The first two are the trial's id and its status.
 * @property {number} columns_left_out
 * @property {string[][]} layouts The lists of columns that rows have.
 * @property {Object<number, Array>} rows For each trial: the index of its layout; its cells, with
 *     "nan", "inf" and "-inf" as text; when it ended, in seconds of running time; its tier and loss,
 *     if it has a score; its traits, such as "carried"; the group of its failure; and, if it is
 *     carried, the `began` of the sweep that ran it and its id there.
 * @property {number[]} front The trials on the Pareto front.
 * @property {object} header See `header` in header.py.
 * @property {object} analysis See `analysis` in header.py.
 * @property {Object<string, object>} ranges See `ranges` in header.py.
 * @property {string} step_name What the curves' steps count: `step_by`, or else "step".
 * @property {Object<number, object>} curves For some trials, [step, value] pairs by metric.
 * @property {Object<number, object>} details For some trials, their config, error and log.
 * @property {object} timeline See `Timeline` in timeline.py.
 * @property {number} index Added here.
 * @property {string} label Added here: a name that is unique on the page.
 * @property {string} colour Added here.
 * @property {Map<number, Trial>} byId Added here.
 */

/**
 * @typedef {object} Trial
 * @property {Sweep} sweep
 * @property {number} id
 * @property {string} name
 * @property {number} ended
 * @property {boolean} hasFailed
 * @property {boolean} hasDiverged Whether an objective is NaN or infinite.
 * @property {boolean} isCutShort There are also isCarried, isConfirming and isDiscarded.
 * @property {boolean} isConfirmed Whether `loss` is the mean of its runs with new seeds.
 * @property {boolean} isOnFront
 * @property {number} [loss] Its first objective, with the sign that makes lower better.
 * @property {number} [rank] The best trial on the page has 0. One with no score has none, and
 *     nor has a carried copy of a trial that is ranked already.
 * @property {(column: string) => number | string | null} get
 */

export const CONFIG = "config/";
export const FAILURES = ["failed", "crashed", "timed_out", "out_of_memory"];
export const RANK = "trial_rank";
const FINISHED = ["completed", "stopped", ...FAILURES];
const NOT_METRICS = [
  RANK,
  "trial_id",
  "sweep",
  "status",
  "attempts",
  "seed",
  "parent",
  "confirms",
  "origin.id",
];

export const isNumber = (value) => typeof value === "number";
export const isNotFinite = (value) => /^-?(nan|inf)$/.test(value);
export const isConfig = (column) => column.startsWith(CONFIG);
export const shortName = (column) => (isConfig(column) ? column.slice(CONFIG.length) : column);
export const countText = (number) => number.toLocaleString("en");
export const palette = (index) => `var(--c${index % 5})`;
const unique = (list) => [...new Set(list)];

/** Shows a value as the table does, with a fraction rounded to six digits. */
export function cellText(value) {
  if (!isNumber(value) || Number.isInteger(value)) return String(value ?? "");
  return String(Number(value.toPrecision(6)));
}

/** Sorts the best trials first. Two without a rank give NaN, which is turned into a tie. */
export const byRank = (a, b) => (a.rank ?? Infinity) - (b.rank ?? Infinity) || 0;

const embedded = JSON.parse(document.getElementById("data").textContent);
const asked = unique(new URLSearchParams(location.search).getAll("sweep"));

/** What the server says of itself. A report that is a file has none. */
export const server = embedded.server;
/** The sweeps that a live page shows, by their paths. With none, it lists them all. */
export const sweepPaths = server?.is_one_sweep ? ["."] : asked;
export const isComparison = (embedded.sweeps ?? sweepPaths).length > 1;

/** @type {Sweep[]} */
export const sweeps = [];
/** @type {Trial[]} */
export const trials = [];
export const columns = [];
/** The objectives of all sweeps, once each. If they disagree on a mode, the first sweep wins. */
export const objectives = [];
/** The columns of the config that differ between trials, with the most important first. */
export const parameters = [];
/** The metrics that the user can choose to chart, with the objectives first. */
export const metrics = [];

/** Returns "min" or "max" for an objective, and undefined for any other column. */
export const modeOf = (column) => objectives.find((objective) => objective.name === column)?.mode;

function refill(list, items) {
  list.length = 0;
  for (const item of items) list.push(item);
}

/** Takes in the data of each sweep. A sweep or a trial that was there before keeps its object. */
export function load(list = embedded.sweeps) {
  list.forEach((data, index) => {
    const isUnique = list.filter((other) => other.folder === data.folder).length === 1;
    const longer = server ? sweepPaths[index] : `${data.folder} (${index + 1})`;
    const own = { index, label: isUnique ? data.folder : longer, colour: palette(index) };
    sweeps[index] = Object.assign(sweeps[index] ?? { byId: new Map() }, data, own);
  });
  refill(trials, sweeps.flatMap(loadTrials));
  rankTrials();
  const all = sweeps.flatMap((sweep) => sweep.objectives);
  refill(
    objectives,
    [...Map.groupBy(all, ({ name }) => name).values()].map(([first]) => first),
  );
  const first = ["trial_id", isComparison && "sweep", "status", objectives.length && RANK];
  const rest = sweeps.flatMap((sweep) => sweep.columns);
  const leading = [...rest.filter(modeOf), ...rest.filter(isConfig)];
  refill(columns, unique([...first.filter(Boolean), ...leading, ...rest]));

  const importance = (column) =>
    Math.max(...sweeps.map((sweep) => sweep.analysis.importances[column] ?? -1));
  const varies = (column) => trials.some((trial) => trial.get(column) !== trials[0].get(column));
  const hasNumbers = (column) => trials.some((trial) => isNumber(trial.get(column)));
  const varying = columns.filter((column) => isConfig(column) && varies(column));
  varying.sort((a, b) => importance(b) - importance(a));
  // Importances change as a sweep runs, and charts must not change places under the reader's eyes.
  refill(parameters, unique([...parameters.filter((name) => varying.includes(name)), ...varying]));
  refill(
    metrics,
    unique([
      ...objectives.map((objective) => objective.name),
      ...sweeps.flatMap((sweep) => Object.values(sweep.curves).flatMap(Object.keys)),
      ...columns.filter(
        (column) => !isConfig(column) && !NOT_METRICS.includes(column) && hasNumbers(column),
      ),
    ]),
  );
}

/** Gives a sweep its index of trials, and returns those trials. */
function loadTrials(sweep) {
  const layouts = sweep.layouts.map((names) => new Map(names.map((name, at) => [name, at])));
  const front = new Set(sweep.front);
  const own = Object.entries(sweep.rows).map(([key, row]) => {
    const trial = sweep.byId.get(Number(key)) ?? { sweep, id: Number(key) };
    if (trial.row !== row) readRow(trial, row);
    return Object.assign(trial, { layout: layouts[row[0]], isOnFront: front.has(trial.id) });
  });
  sweep.byId = new Map(own.map((trial) => [trial.id, trial]));
  for (const trial of own) {
    trial.hasDiverged = sweep.objectives.some(({ name }) => isNotFinite(trial.get(name)));
  }
  return own;
}

function readRow(trial, row) {
  const [, cells, ended, score, traits, cause, origin] = row;
  const [id, status] = cells;
  const marks = traits.filter((trait) => trait !== "cut_short");
  Object.assign(trial, {
    row,
    status,
    ended,
    cause,
    origin: origin ?? [trial.sweep.began, id],
    name: isComparison ? `${trial.sweep.label} ${id}` : `trial ${id}`,
    statusText: marks.length ? `${status} (${marks.join(", ")})` : status,
    tier: score?.[0],
    loss: score?.[1],
    rank: undefined,
    hasFailed: FAILURES.includes(status),
    isFinished: FINISHED.includes(status),
    isConfirmed: score?.[0] === 0,
    isCutShort: traits.includes("cut_short"),
    isCarried: traits.includes("carried"),
    isConfirming: traits.includes("confirming"),
    isDiscarded: traits.includes("discarded"),
    get(column) {
      if (column === RANK && trial.rank >= 0) return trial.rank + 1;
      if (column === "sweep" && isComparison) return trial.sweep.label;
      return cells[trial.layout.get(column)] ?? null;
    },
  });
}

/** Ranks the trials of all sweeps together by their losses, and keeps each sweep's own order. */
function rankTrials() {
  const entries = sweeps.flatMap((sweep) => {
    sweep.ranked = [...sweep.byId.values()]
      .filter((trial) => trial.tier >= 0)
      .sort((a, b) => a.tier - b.tier || a.loss - b.loss);
    // Losses of different objectives do not compare, so such sweeps follow one another.
    const objective = JSON.stringify(sweep.objectives[0]);
    const group = sweeps.findIndex((other) => JSON.stringify(other.objectives[0]) === objective);
    // One lucky run may beat a confirmed mean, but must still come after it.
    const worst = [-Infinity, -Infinity];
    return sweep.ranked.map((trial) => {
      const cut = Number(trial.tier === 2);
      worst[cut] = Math.max(worst[cut], trial.loss);
      return { trial, group, cut, loss: worst[cut] };
    });
  });
  entries.sort((a, b) => a.group - b.group || a.cut - b.cut || a.loss - b.loss);
  // A carried copy with a score of its own, such as a mean with new seeds, is no mere repeat.
  const keyOf = ({ trial, group }) => `${group} ${trial.origin} ${trial.tier} ${trial.loss}`;
  const taken = new Set(entries.filter(({ trial }) => !trial.isCarried).map(keyOf));
  let rank = 0;
  for (const entry of entries) {
    const isRepeat = entry.trial.isCarried && taken.has(keyOf(entry));
    if (entry.trial.isCarried) taken.add(keyOf(entry));
    entry.trial.rank = isRepeat ? undefined : rank++;
  }
}
