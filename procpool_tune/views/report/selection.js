// What the user has chosen to see, and which trials that leaves.
//
// There is one selection for the whole page, so a click in one chart shows in every other. Trials
// are narrowed by the filter's text, by an unfolded cause of failure, and by brushes, which are
// spans dragged along an axis. A trial must pass all three. Apart from that, one trial may be in
// focus. Charts and the table report a gesture to `choose`, and page.js, which listens, redraws.
//
// Every choice is in terms of the data and not of pixels, so it holds when more trials come. It is
// also kept in the URL's fragment, so that a reload or a link opens the same view.

import { FilterError, parseFilter } from "./filter.js";
import { byRank, isComparison, isNumber, metrics, palette, sweeps, trials } from "./model.js";

const LEADERS = 5;
/** Dashes tell the leaders' curves apart in grey print too. */
const DASHES = ["none", "9 4", "1 5", "10 4 1 4", "4 5"];

const DEFAULTS = {
  /** The metric that the charts show. Blank means the first. */
  metric: "",
  /** "log" or "linear" for the metrics' axes. Blank leaves it to their values. */
  scale: "",
  filter: "",
  /** For each brushed column, {low, high} with null for an open end, or {options}. */
  brushes: {},
  /** The sweep's index and the group of the cause of failure that is unfolded. */
  cause: [],
  /** The sweep's index and the id of the trial in focus. */
  trial: [],
  /** The lowest and highest step, and then value, that the curves show. */
  zoom: [],
  /** Whether the curves' chart is fitted to the ends of the leaders' curves. */
  fit: false,
  /** The column that sorts the table, and 1 or -1. */
  sort: [],
};

/** The user's choices. Change them only through `choose`. */
export const view = { ...DEFAULTS };

/** What follows from the choices and the trials. `narrow` works it out. */
export const selection = {
  metric: undefined,
  focus: null,
  matching: [],
  matchingSet: new Set(),
  isNarrowed: false,
  /** The best few trials that match, each with its {colour, dashes}. */
  leaders: new Map(),
  /** A sentence on what is wrong with the filter's text, or "". */
  problem: "",
};

/** Dispatches "change" after `choose`, with the changes as its detail. */
export const selectionEvents = new EventTarget();

export function choose(changes) {
  Object.assign(view, changes);
  narrow();
  // A trial leaves the focus when the user hides it, but not when it merely ceases to match.
  const narrows = ["filter", "brushes", "cause"].some((name) => name in changes);
  if (narrows && !("trial" in changes) && !selection.matchingSet.has(selection.focus)) {
    [view.trial, selection.focus] = [[], null];
  }
  const entries = Object.entries(view)
    .filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(DEFAULTS[name]))
    .map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]);
  history.replaceState(null, "", `#${new URLSearchParams(entries)}`);
  selectionEvents.dispatchEvent(new CustomEvent("change", { detail: changes }));
}

/** Takes the choices from the URL. One that is missing or malformed gets its default. */
export function readLink() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const [name, usual] of Object.entries(DEFAULTS)) {
    try {
      const value = typeof usual === "string" ? given.get(name) : JSON.parse(given.get(name));
      view[name] = value?.constructor === usual.constructor ? value : usual;
    } catch {
      view[name] = usual;
    }
  }
}

/** Puts a trial in focus, or takes it out if it is in focus already. Null clears the focus. */
export function toggleFocus(trial) {
  choose({ trial: trial && trial !== selection.focus ? [trial.sweep.index, trial.id] : [] });
}

export function isInBrush(value, { low, high, options }) {
  if (Array.isArray(options)) return options.includes(value);
  return isNumber(value) && value >= (low ?? value) && value <= (high ?? value);
}

/** Works out which trials match the filter's text, the cause and the brushes. */
export function narrow() {
  const tests = Object.entries(view.brushes).map(
    ([column, brush]) =>
      (trial) =>
        isInBrush(trial.get(column), brush ?? {}),
  );
  const [index, group] = view.cause;
  if (group) tests.push((trial) => trial.sweep.index === index && trial.cause === group);
  selection.problem = "";
  try {
    if (view.filter.trim()) tests.push(parseFilter(view.filter));
  } catch (error) {
    if (!(error instanceof FilterError)) throw error;
    selection.problem = `${error.message} The filter is not applied.`;
  }
  selection.metric = metrics.includes(view.metric) ? view.metric : metrics[0];
  selection.focus = sweeps[view.trial[0]]?.byId?.get(view.trial[1]) ?? null;
  selection.isNarrowed = tests.length > 0;
  selection.matching = trials.filter((trial) => tests.every((test) => test(trial)));
  selection.matchingSet = new Set(selection.matching);
  selection.leaders = new Map(
    leaders().map((trial, place) => {
      const colour = isComparison ? trial.sweep.colour : palette(place);
      return [trial, { colour, dashes: DASHES[place % DASHES.length] }];
    }),
  );
}

/** Returns the best trials that match. In a comparison, each sweep's own best is among them. */
function leaders() {
  const ranked = selection.matching
    .filter((trial) => trial.rank >= 0 && !(isComparison && trial.isCarried))
    .sort((a, b) => b.isOnFront - a.isOnFront || byRank(a, b));
  const firsts = sweeps.flatMap((sweep) => ranked.find((trial) => trial.sweep === sweep) ?? []);
  const chosen = [...new Set([...firsts, ...ranked.slice(0, LEADERS)])];
  return chosen.slice(0, Math.max(LEADERS, firsts.length)).sort(byRank);
}
