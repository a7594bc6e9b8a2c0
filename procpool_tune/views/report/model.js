// The sweeps and trials on the page, read from the JSON that contents.py made.
//
// Nothing here changes once the page has loaded; what the user has selected is in selection.js. A
// page may compare several sweeps with different columns. Their trials are pooled in one list, and
// `trial.get(column)` gives null for a column that a trial lacks.

/**
 * One sweep, as `Contents.data` gives it. Trials are named by their ids.
 * @typedef {object} Sweep
 * @property {string} folder
 * @property {number} trials How many trials the sweep has, which may be more than `rows` holds.
 * @property {{name: string, mode: "min" | "max"}[]} objectives Each name is that of a column.
 * @property {string[]} columns The first two are the trial's id and its status.
 * @property {number} columns_left_out
 * @property {(number | string | null)[][]} rows NaN and the infinities are "nan", "inf" and "-inf".
 * @property {number[]} ended When the trial of each row ended, in seconds of running time.
 * @property {number[]} ranked The trials that have a score, best first.
 * @property {number[][]} causes The trials of each cause of failure that the header lists.
 * @property {number[]} cut_short The trials that were stopped early.
 * @property {number[]} leaders The few best trials, which get colours of their own.
 * @property {number[]} front The trials on the Pareto front.
 * @property {string[]} logarithmic The columns that were sampled on a log scale.
 * @property {Object<string, number>} importances Each parameter's share, by its column.
 * @property {string} step_name What the curves' steps count: `step_by`, or else "step".
 * @property {Object<number, object>} curves For some trials, [step, value] pairs by metric.
 * @property {Object<number, object>} details For some trials, their config, error and log.
 * @property {object} timeline See `Timeline` in contents.py.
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
 * @property {boolean} isCutShort
 * @property {boolean} isOnFront
 * @property {number} [rank] The best trial of a sweep has 0. One with no score has none.
 * @property {string} [colour] Only a leader has one.
 * @property {(column: string) => number | string | null} get
 */

export const CONFIG = "config/";
export const FAILURES = ["failed", "crashed", "timed_out", "out_of_memory"];
const NOT_METRICS = [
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
const palette = (index) => `var(--c${index % 5})`;
const unique = (list) => [...new Set(list)];

/** Shows a value as the table does, with a fraction rounded to six digits. */
export function cellText(value) {
  if (!isNumber(value) || Number.isInteger(value)) return String(value ?? "");
  return String(Number(value.toPrecision(6)));
}

/** Sorts the best trials first. Two without a rank give NaN, which is turned into a tie. */
export const byRank = (a, b) => (a.rank ?? Infinity) - (b.rank ?? Infinity) || 0;

/** @type {Sweep[]} */
export const sweeps = JSON.parse(document.getElementById("data").textContent);
export const isComparison = sweeps.length > 1;

/** Gives a sweep its label, its colour and its index of trials, and returns those trials. */
function loadTrials(sweep, index) {
  const isUnique = sweeps.filter((other) => other.folder === sweep.folder).length === 1;
  sweep.label = isUnique ? sweep.folder : `${sweep.folder} (${index + 1})`;
  sweep.colour = palette(index + 1); // The first colour is too like that of failures.

  const columnIndex = new Map(sweep.columns.map((name, position) => [name, position]));
  const cutShort = new Set(sweep.cut_short);
  const front = new Set(sweep.front);
  const own = sweep.rows.map((row, position) => {
    const [id, status] = row;
    const get = (column) =>
      isComparison && column === "sweep" ? sweep.label : (row[columnIndex.get(column)] ?? null);
    return {
      sweep,
      id,
      name: isComparison ? `${sweep.label} ${id}` : `trial ${id}`,
      ended: sweep.ended[position],
      hasFailed: FAILURES.includes(status),
      hasDiverged: sweep.objectives.some(({ name }) => isNotFinite(get(name))),
      isCutShort: cutShort.has(id),
      isOnFront: front.has(id),
      get,
    };
  });

  sweep.byId = new Map(own.map((trial) => [trial.id, trial]));
  for (const [rank, id] of sweep.ranked.entries()) sweep.byId.get(id).rank = rank;
  for (const [position, id] of sweep.leaders.slice(0, isComparison ? 1 : 5).entries()) {
    sweep.byId.get(id).colour = isComparison ? sweep.colour : palette(position);
  }
  return own;
}

/** @type {Trial[]} */
export const trials = sweeps.flatMap(loadTrials);
export const leaders = trials.filter((trial) => trial.colour).sort(byRank);
export const columns = unique([
  "trial_id",
  ...(isComparison ? ["sweep"] : []),
  ...sweeps.flatMap((sweep) => sweep.columns),
]);

/** The objectives of all sweeps, once each. If they disagree on a mode, the first sweep wins. */
export const objectives = [
  ...new Map(
    sweeps
      .flatMap((sweep) => sweep.objectives)
      .reverse()
      .map((objective) => [objective.name, objective]),
  ).values(),
].reverse();

/** Returns "min" or "max" for an objective, and undefined for any other column. */
export const modeOf = (column) => objectives.find((objective) => objective.name === column)?.mode;

const importance = (column) => Math.max(...sweeps.map((sweep) => sweep.importances[column] ?? -1));
const varies = (column) => trials.some((trial) => trial.get(column) !== trials[0].get(column));
const hasNumbers = (column) => trials.some((trial) => isNumber(trial.get(column)));

/** The columns of the config that differ between trials, with the most important first. */
export const parameters = columns
  .filter((column) => isConfig(column) && varies(column))
  .sort((a, b) => importance(b) - importance(a));

/** The metrics that the user can choose to chart, with the objectives first. */
export const metrics = unique([
  ...objectives.map((objective) => objective.name),
  ...sweeps.flatMap((sweep) => Object.values(sweep.curves).flatMap(Object.keys)),
  ...columns.filter(
    (column) => !isConfig(column) && !NOT_METRICS.includes(column) && hasNumbers(column),
  ),
]);
