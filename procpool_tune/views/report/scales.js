// A scale gives each value a place from 0 to 1, or null if it has none, and ticks to label.
const MARGIN = 0.04;

function tickText(value) {
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(10));
  return size && (size < 1e-3 || size >= 1e6) ? rounded.toExponential().replace("e+", "e") : String(rounded);
}

// How many of these ascending values to keep, so that a few huge ones do not flatten the rest.
function countBeforeOutliers(sorted) {
  const span = (index) => sorted[index] - sorted[0];
  for (let index = Math.max(Math.ceil(sorted.length * 0.6) - 1, 2); index < sorted.length - 1; index++) {
    if (span(index) > 0 && span(index + 1) > 20 * span(index)) return index + 1;
  }
  const most = Math.floor(0.9 * (sorted.length - 1));
  return sorted[0] <= 0 && most > 2 && span(most) > 0 && span(sorted.length - 1) > 50 * span(most) ? most + 1 : sorted.length;
}

function withoutOutliers(values, mode) {
  const flipped = (list) => list.map((value) => -value).reverse();
  let sorted = [...values].sort((a, b) => a - b);
  if (mode !== "max") sorted = sorted.slice(0, countBeforeOutliers(sorted));
  if (mode !== "min" && sorted[0] < 0) sorted = flipped(flipped(sorted).slice(0, countBeforeOutliers(flipped(sorted))));
  return sorted;
}

function evenTicks(low, high, count) {
  const power = 10 ** Math.floor(Math.log10((high - low) / count));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (power * factor) <= count);
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.min(Math.floor(high / step + 1e-9) - first + 1, 50);
  return Array.from({ length }, (_, index) => (first + index) * step + 0);
}

function logTicks(low, high, count) {
  const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
  const stride = Math.ceil((last - first) / (count + 1));
  const within = (factors) =>
    Array.from({ length: last - first + 1 }, (_, index) => first + index)
      .filter((power) => power % stride === 0)
      .flatMap((power) => factors.map((factor) => factor * 10 ** power))
      .filter((tick) => tick >= low && tick <= high);
  return [[1], [1, 3], [1, 2, 5]].map(within).find((ticks) => ticks.length > 1) ?? evenTicks(low, high, count);
}

function numberScale(values, { isLog = false, isMetric = false, mode, isWhole = false } = {}) {
  const numbers = values.filter(isNumber);
  const kept = isMetric ? withoutOutliers(numbers, mode) : numbers.sort((a, b) => a - b);
  const [low, high] = [kept[0] ?? 0, kept.at(-1) ?? 1];
  isLog = low > 0 && (isLog || (isMetric && high > 100 * low && high > 10 * kept[kept.length >> 1]));
  const [there, back] = isLog ? [Math.log, Math.exp] : [Number, Number];
  const width = there(high) - there(low) || Math.abs(there(low)) || 1;
  const start = there(low) - (low === high ? width / 2 : width * MARGIN);
  const length = low === high ? width : width * (1 + 2 * MARGIN);
  const place = (value) => {
    if (!isNumber(value)) return null;
    return value < low ? 0 : value > high ? 1 : (there(value) - start) / length;
  };
  return {
    place,
    beyond: numbers.length - kept.length,
    isLog,
    ticks: (count) =>
      (isLog ? logTicks : evenTicks)(back(start), back(start + length), count)
        .filter((tick) => !isWhole || Number.isInteger(tick))
        .map((tick) => ({ place: (there(tick) - start) / length, text: tickText(tick) })),
  };
}

function optionScale(values) {
  const options = [...new Set(values)].filter((value) => value !== null);
  options.sort((a, b) => (isNumber(a) && isNumber(b) ? a - b : String(a).localeCompare(String(b))));
  const places = new Map(options.map((option, index) => [option, (index + 0.5) / options.length]));
  // What all of them begin with, such as a folder, would leave no room for what tells them apart.
  const texts = options.map(cellText);
  let shared = 0;
  while (texts.length > 1 && texts.every((text) => text.length > shared + 6 && text[shared] === texts[0][shared])) shared++;
  const label = (text) => (shared > 5 ? `…${text.slice(shared)}` : text);
  return {
    place: (value) => places.get(value) ?? null,
    beyond: 0,
    band: 1 / options.length,
    ticks: (count) => {
      const stride = Math.ceil(options.length / (count * (texts.every((text) => text.length < 5) ? 2 : 1.2)));
      return options
        .map((option, index) => ({ place: places.get(option), text: label(texts[index]), whole: texts[index] }))
        .filter((_, index) => index % stride === 0);
    },
  };
}

const scales = new Map();
function scaleOf(column) {
  if (!scales.has(column)) {
    const values = trials.map((trial) => trial.get(column));
    const distinct = new Set(values.filter((value) => value !== null));
    const isParameter = column.startsWith(CONFIG);
    const isLog = sweeps.some((sweep) => sweep.logarithmic.includes(column));
    const areNumbers = [...distinct].every(isNumber);
    const areOptions = isParameter && (!areNumbers || (distinct.size <= 6 && values.length > 2 * distinct.size));
    const settings = { isLog, isMetric: !isParameter, mode: modeOf(column), isWhole: [...distinct].every(Number.isInteger) };
    scales.set(column, areOptions ? optionScale(values) : numberScale(values, settings));
  }
  return scales.get(column);
}
