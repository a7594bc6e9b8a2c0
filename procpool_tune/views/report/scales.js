// Scales, which turn the values of a column into positions along an axis.
//
// A position runs from 0 to 1, and plot.js turns it into pixels. One diverged trial can have a loss
// of 1e9, which would flatten all the others into a line. So a metric's scale covers only the bulk
// of its values, and puts the outliers at exactly 0 or 1. A margin keeps the rest off the edges.

import { cellText, isConfig, isNumber, modeOf, sweeps, trials } from "./model.js";
import { isInBrush, view } from "./selection.js";

/**
 * @typedef {object} Scale
 * @property {(value: *) => number | null} position Gives null for a value that it cannot show.
 * @property {(count: number) => Tick[]} ticks Gives about that many ticks.
 * @property {(span: number[]) => object} brushOf Turns two positions into a brush.
 * @property {(brush: object) => number[]} spanOf Turns a brush into two positions.
 * @property {number} outliers How many values are drawn at an edge.
 * @property {number} [band] The width of each option, on a scale of options.
 *
 * @typedef {{position: number, text: string, fullText?: string}} Tick
 */

const MARGIN = 0.04;
const scales = new Map();

/** Call this when the trials or the choice of scale have changed. */
export const forgetScales = () => scales.clear();

/** Returns the scale of a column, which is the same in every chart and for every selection. */
export function scaleOf(column) {
  if (!scales.has(column)) scales.set(column, newScale(column));
  return scales.get(column);
}

function newScale(column) {
  const values = trials.map((trial) => trial.get(column));
  const distinct = [...new Set(values)].filter((value) => value !== null);
  const hasFewValues = distinct.length <= 6 && values.length > 2 * distinct.length;
  if (isConfig(column) && (hasFewValues || !distinct.every(isNumber))) return optionScale(distinct);
  // An axis covers all that was searched, and not only what was drawn.
  const ranges = sweeps.flatMap((sweep) => sweep.ranges[column] ?? []);
  return numberScale([...values, ...ranges.flatMap((range) => range.ends)], {
    prefersLog: ranges.some((range) => range.is_log),
    isMetric: !isConfig(column),
    mode: modeOf(column),
    isWhole: distinct.every(Number.isInteger),
  });
}

/**
 * Makes a linear or logarithmic scale for the numbers among `values`.
 *
 * A metric's scale leaves out outliers, and is logarithmic if the rest are skewed over more than
 * two decades. With `isWhole`, only whole numbers get ticks. `ends` zooms in: the scale then
 * covers just those two values, and gives others positions beyond 0 and 1.
 * @returns {Scale}
 */
export function numberScale(
  values,
  { prefersLog = false, isMetric = false, mode, isWhole = false, ends } = {},
) {
  const numbers = Float64Array.from(values.filter(isNumber)).sort();
  const chosen = isMetric && view.scale;
  const usable = chosen === "log" ? numbers.filter((value) => value > 0) : numbers;
  const kept = isMetric ? withoutOutliers(usable, mode) : usable;
  const [low, high] = ends ?? [kept[0] ?? 0, kept.at(-1) ?? 1];
  const median = kept[Math.floor(kept.length / 2)];
  const isSkewed = isMetric && kept[0] > 0 && kept.at(-1) > Math.max(100 * kept[0], 10 * median);
  const isLog = low > 0 && (chosen ? chosen === "log" : prefersLog || isSkewed);
  const [transform, inverse] = isLog ? [Math.log, Math.exp] : [Number, Number];
  const width = transform(high) - transform(low) || Math.abs(transform(low)) || 1;
  const start = transform(low) - (low === high ? width / 2 : width * MARGIN);
  const length = low === high ? width : width * (1 + 2 * MARGIN);
  const unclamped = (value) => (transform(value) - start) / length;
  const valueAt = (position) => Number(inverse(start + position * length).toPrecision(9));
  const position = (value) => {
    if (!isNumber(value)) return null;
    if (ends) return isLog && value <= 0 ? -1 : Math.min(Math.max(unclamped(value), -1e3), 1e3);
    return value < low ? 0 : value > high ? 1 : unclamped(value);
  };
  return {
    position,
    valueAt,
    // A brush that reaches an edge is open there, and so takes in the outliers.
    brushOf: ([from, to]) => ({
      low: from > 0 ? valueAt(from) : null,
      high: to < 1 ? valueAt(to) : null,
    }),
    spanOf: (brush) => [position(brush.low) ?? 0, position(brush.high) ?? 1],
    outliers: ends ? 0 : numbers.length - kept.length,
    ticks: (count) =>
      (isLog ? logTicks : evenTicks)(inverse(start), inverse(start + length), count)
        .filter((tick) => !isWhole || Number.isInteger(tick))
        .map((tick) => ({ position: unclamped(tick), text: tickText(tick) })),
  };
}

/** Drops far-off values from an ascending list, but never from an objective's good end. */
function withoutOutliers(sorted, mode) {
  const trimTop = (list) => list.slice(0, countBeforeOutliers(list));
  const mirrored = (list) => list.map((value) => -value).reverse();
  const kept = mode === "max" ? sorted : trimTop(sorted);
  return mode !== "min" && kept[0] < 0 ? mirrored(trimTop(mirrored(kept))) : kept;
}

/** Returns how many of these ascending values to keep, so that a few huge ones are left out. */
function countBeforeOutliers(sorted) {
  const span = (index) => sorted[index] - sorted[0];
  // Look for one value, past the first 60%, that stretches the range twentyfold.
  for (
    let index = Math.max(Math.ceil(sorted.length * 0.6) - 1, 2);
    index < sorted.length - 1;
    index++
  ) {
    if (span(index) > 0 && span(index + 1) > 20 * span(index)) return index + 1;
  }
  // A long tail has no such jump. Positive values can go on a log scale, but others must be cut.
  const ninetieth = Math.floor(0.9 * (sorted.length - 1));
  const hasLongTail =
    ninetieth > 2 && span(ninetieth) > 0 && span(sorted.length - 1) > 50 * span(ninetieth);
  return sorted[0] <= 0 && hasLongTail ? ninetieth + 1 : sorted.length;
}

/** Returns about `count` values in the range, a step of 1, 2 or 5 times a power of ten apart. */
function evenTicks(low, high, count) {
  const power = 10 ** Math.floor(Math.log10((high - low) / count));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (power * factor) <= count);
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.min(Math.floor(high / step + 1e-9) - first + 1, 50);
  // Adding 0 turns -0 into 0.
  return Array.from({ length }, (_, index) => (first + index) * step + 0);
}

/** Returns powers of ten in the range, and values between them if it has fewer than two. */
function logTicks(low, high, count) {
  const first = Math.floor(Math.log10(low));
  const last = Math.ceil(Math.log10(high));
  const stride = Math.ceil((last - first) / (count + 1));
  const within = (factors) =>
    Array.from({ length: last - first + 1 }, (_, index) => first + index)
      .filter((power) => power % stride === 0)
      .flatMap((power) => factors.map((factor) => factor * 10 ** power))
      .filter((tick) => tick >= low && tick <= high);
  return (
    [[1], [1, 3], [1, 2, 5]].map(within).find((ticks) => ticks.length > 1) ??
    evenTicks(low, high, count)
  );
}

function tickText(value) {
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(10));
  return size && (size < 1e-3 || size >= 1e6)
    ? rounded.toExponential().replace("e+", "e")
    : String(rounded);
}

/**
 * Makes a scale that gives each of these distinct values a band of the same width.
 * @returns {Scale}
 */
function optionScale(distinct) {
  const options = [...distinct].sort((a, b) =>
    isNumber(a) && isNumber(b) ? a - b : String(a).localeCompare(String(b)),
  );
  const positions = new Map(
    options.map((option, index) => [option, (index + 0.5) / options.length]),
  );
  const texts = options.map(cellText);
  // A shared start, such as a folder, would leave no room for what tells the options apart.
  const isShared = (at) => texts.every((text) => text.length > at + 6 && text[at] === texts[0][at]);
  let shared = 0;
  while (texts.length > 1 && isShared(shared)) shared++;
  const label = (text) => (shared > 5 ? `…${text.slice(shared)}` : text);
  const areShort = texts.every((text) => text.length < 5);
  return {
    position: (value) => positions.get(value) ?? null,
    brushOf: ([low, high]) => ({
      options: options.filter((option) => isInBrush(positions.get(option), { low, high })),
    }),
    spanOf(brush) {
      const isIn = (option) => isInBrush(option, brush);
      const ends = [options.findIndex(isIn), options.findLastIndex(isIn) + 1];
      return ends.map((index) => Math.max(index, 0) / options.length);
    },
    outliers: 0,
    band: 1 / options.length,
    ticks(count) {
      const stride = Math.ceil(options.length / (count * (areShort ? 2 : 1.2)));
      return options
        .map((option, index) => ({
          position: positions.get(option),
          text: label(texts[index]),
          fullText: texts[index],
        }))
        .filter((_, index) => index % stride === 0);
    },
  };
}
