// What the user has selected, and which trials that leaves.
//
// There is one selection for the whole page, so a click in one chart shows in every other. Trials
// are narrowed by the filter's text, by an unfolded cause of failure, and by brushes, which are
// spans dragged along an axis. A trial must pass all three. Apart from that, one trial may be in
// focus. Charts and the table report a gesture here, and page.js, which listens, redraws them all.

import { CONFIG, cellText, columns, isNumber, metrics, trials } from "./model.js";
import { scaleOf } from "./scales.js";

export const selection = {
  /** The metric that the charts show. */
  metric: metrics[0],
  /** The trial that was clicked, or null. */
  focus: null,
  /** For each brushed column, the span [from, to] of its axis, which runs from 0 to 1. */
  brushes: new Map(),
  /** The set of trials whose cause of failure is unfolded, or null. */
  cause: null,

  // `narrow` works out the rest.
  matching: trials,
  matchingSet: new Set(trials),
  isNarrowed: false,
  /** A sentence on what is wrong with the filter's text, or "". */
  problem: "",
};

/** Dispatches "focus" after `toggleFocus`, and "brush" after `setBrush`. */
export const selectionEvents = new EventTarget();

/** Puts a trial in focus, or takes it out if it is in focus already. Null clears the focus. */
export function toggleFocus(trial) {
  selection.focus = trial === selection.focus ? null : trial;
  selectionEvents.dispatchEvent(new Event("focus"));
}

export function setBrush(column, span) {
  selection.focus = null;
  selection.brushes.set(column, span);
  selectionEvents.dispatchEvent(new Event("brush"));
}

/** Works out which trials match the filter's text, the cause and the brushes. */
export function narrow(filterText) {
  selection.problem = "";
  const tests = [];
  // "and" binds more tightly than "or".
  const alternatives = split(filterText, /\s+or\s+|\|\|/i).map((part) =>
    split(part, /\s+and\s+|&&|,\s/i).map(testFor),
  );
  if (alternatives.length) {
    tests.push((trial) => alternatives.some((terms) => terms.every((test) => test(trial))));
  }
  if (selection.cause) tests.push((trial) => selection.cause.has(trial));
  for (const [column, [from, to]] of selection.brushes) {
    const scale = scaleOf(column);
    tests.push((trial) => {
      const position = scale.position(trial.get(column));
      return position !== null && position >= from && position <= to;
    });
  }
  selection.isNarrowed = tests.length > 0;
  selection.matching = trials.filter((trial) => tests.every((test) => test(trial)));
  selection.matchingSet = new Set(selection.matching);
}

function split(text, separator) {
  return text
    .split(separator)
    .map((term) => term.trim())
    .filter(Boolean);
}

/** Turns one term of the filter into a test: a trial's id, a comparison, or text to look for. */
function testFor(term) {
  const id = term.match(/^(?:#|trial\s*)?(\d+)$/i);
  if (id) return (trial) => trial.id === Number(id[1]);

  // A column's name may itself have an operator in it, so each operator is tried in turn.
  const readings = [...term.matchAll(/>=|<=|!=|==|>|<|=/g)].map(({ 0: operator, index }) => ({
    name: term.slice(0, index).trim(),
    operator,
    operand: term.slice(index + operator.length).trim(),
  }));
  const comparison = readings.find(({ name, operand }) => operand && columnCalled(name));
  if (comparison) return comparisonTest(comparison);

  const [first] = readings;
  if (first?.name && first.operand) selection.problem = `No column is called ${first.name}. `;
  const wanted = term.toLowerCase();
  return (trial) =>
    columns.some((column) => cellText(trial.get(column)).toLowerCase().includes(wanted));
}

/** Finds the column that a name means. The name may leave out a prefix, such as "config/". */
function columnCalled(given) {
  const spellings = [given, given.replaceAll("/", ".")].flatMap((name) => [
    name,
    CONFIG + name,
    `trial_${name}`,
  ]);
  return (
    spellings.find((column) => columns.includes(column)) ??
    columns.find((column) => column.endsWith(`.${given}`))
  );
}

const OPERATORS = {
  ">=": (a, b) => a >= b,
  "<=": (a, b) => a <= b,
  "!=": (a, b) => a !== b,
  "==": (a, b) => a === b,
  ">": (a, b) => a > b,
  "<": (a, b) => a < b,
  "=": (a, b) => a === b,
};

function comparisonTest({ name, operator, operand }) {
  const column = columnCalled(name);
  const compare = OPERATORS[operator];
  const text = operand.replace(/^["']|["']$/g, "").toLowerCase();
  const number = Number(text);
  const isEquality = !/[<>]/.test(operator);
  return (trial) => {
    const value = trial.get(column);
    if (!isNumber(value)) return isEquality && compare(String(value).toLowerCase(), text);
    // The table rounds, so the number that it shows counts as equal too.
    const isAsShown = isEquality && Number(cellText(value)) === number;
    return compare(isAsShown ? number : value, number);
  };
}
