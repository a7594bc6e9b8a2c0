// Turns the filter's text into a test of a trial.
//
// What cannot be understood is refused with a reason. If it matched nothing instead, the reader
// would conclude that no trial is like that.

import { CONFIG, cellText, columns, isNumber, trials } from "./model.js";

export class FilterError extends Error {}

const OPERATORS = {
  ">=": (a, b) => a >= b,
  "<=": (a, b) => a <= b,
  "!=": (a, b) => a !== b,
  "==": (a, b) => a === b,
  ">": (a, b) => a > b,
  "<": (a, b) => a < b,
  "=": (a, b) => a === b,
};
const OPERATOR = />=|<=|!=|==|>|<|=/g;
const MIRRORED = { "<": ">", "<=": ">=", ">": "<", ">=": "<=" };
const ID = /^(?:#|trial\s*)?(\d+)$/i;

const unquoted = (text) => text.replace(/^(["'])(.*)\1$/, "$2").toLowerCase();
const isNumeral = (text) => text.trim() !== "" && !Number.isNaN(Number(text));

function refuse(reason) {
  throw new FilterError(reason);
}

/** Returns the test for a text that is not blank, or throws a FilterError. */
export function parseFilter(text) {
  // "and" binds more tightly than "or".
  const alternatives = split(text, /\bor(?=\s|$)(?<=\sor)|\|\|?/gi).map((part) => {
    const terms = split(part, /\band(?=\s|$)(?<=\sand)|&&?|,/gi);
    // No trial has two ids, so a list of them means any.
    const method = terms.every((term) => ID.test(term)) ? "some" : "every";
    const tests = terms.map(testFor);
    return (trial) => tests[method]((test) => test(trial));
  });
  return (trial) => alternatives.some((test) => test(trial));
}

/** Splits a text at each separator that is outside quotes and brackets. */
function split(text, separator) {
  const masked = text.replace(/"[^"]*"|'[^']*'|\[[^\]]*\]|\([^)]*\)/g, (s) => "_".repeat(s.length));
  let start = 0;
  return [...masked.matchAll(separator), { 0: "", index: text.length }].map((found) => {
    const part = text.slice(start, found.index).trim();
    start = found.index + found[0].length;
    return part || refuse("A condition or a value is missing.");
  });
}

function testFor(term) {
  const id = term.match(ID);
  if (id) return (trial) => trial.id === Number(id[1]);
  if (/^(pareto )?front$/i.test(term)) {
    if (!trials.some((trial) => trial.isOnFront)) refuse("There is no Pareto front.");
    return (trial) => trial.isOnFront;
  }
  const [, name, not, list] = term.match(/^(.+?)\s+(not\s+)?in\s*[[(](.*)[\])]$/i) ?? [];
  if (name) {
    const tests = split(list, /,/g).map((item) => comparison(name, "=", item));
    return (trial) => tests.some((test) => test(trial)) !== Boolean(not);
  }
  // A column's name may itself have an operator in it, so each operator is tried in turn.
  const readings = [...term.matchAll(OPERATOR)].map(({ 0: operator, index }) => [
    term.slice(0, index).trim(),
    operator,
    term.slice(index + operator.length).trim(),
  ]);
  const plain = readings.find(([left]) => columnCalled(left));
  if (plain) return comparison(...plain);
  const [[left, operator, right] = [""], chained] = readings;
  if (isNumeral(left)) {
    // This is "0.1 < lr", or "0.1 < lr < 0.5".
    const middle = chained ? right.slice(0, right.indexOf(chained[1])).trim() : right;
    const tests = [comparison(middle, MIRRORED[operator] ?? operator, left)];
    if (chained) tests.push(comparison(middle, chained[1], chained[2]));
    return (trial) => tests.every((test) => test(trial));
  }
  const wanted = unquoted(term);
  const has = (trial) =>
    columns.some((column) => cellText(trial.get(column)).toLowerCase().includes(wanted));
  if (trials.some(has)) return has;
  if (term.startsWith("(")) refuse("Conditions cannot be grouped in brackets.");
  return refuse(left ? `No column is called ${left}.` : `No trial has the text “${term}”.`);
}

/** Finds the column that a name means. The name may leave out a prefix, such as "config/". */
function columnCalled(given, wantsNumbers = false) {
  const spellings = [given, given.replaceAll("/", ".")].flatMap((name) => [
    // A metric that is called "error" has a prefix, since the table has an "error" of its own.
    wantsNumbers && `metrics/${name}`,
    name,
    CONFIG + name,
    `metrics/${name}`,
    `trial_${name}`,
  ]);
  return (
    spellings.find((column) => columns.includes(column)) ??
    columns.find((column) => column.endsWith(`.${given}`))
  );
}

function comparison(name, operator, operand) {
  const text = unquoted(operand);
  const column = columnCalled(name, isNumeral(text)) ?? refuse(`No column is called ${name}.`);
  const [compare, number] = [OPERATORS[operator], Number(text)];
  const isEquality = !/[<>]/.test(operator);
  const hasSome = (type) => trials.some((trial) => typeof trial.get(column) === type);
  if (!operand || /^[^"']*[<>=]/.test(operand)) refuse(`Put one value after ${name} ${operator}.`);
  if (!isEquality && !hasSome("number")) refuse(`${name} has no numbers to compare.`);
  if (!isNumeral(text) && !(isEquality && (hasSome("string") || /^-?(nan|inf)$/.test(text)))) {
    refuse(`${operand} is not a number.`);
  }
  return (trial) => {
    const value = trial.get(column);
    if (!isNumber(value)) return isEquality && compare(String(value).toLowerCase(), text);
    // The table rounds, so the number that it shows counts as equal too.
    const isAsShown = isEquality && Number(cellText(value)) === number;
    return compare(isAsShown ? number : value, number);
  };
}
