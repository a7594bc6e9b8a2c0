// Draws one chart in SVG, and turns clicks and drags on it into a selection.
//
// A chart may show 10,000 trials, and an element for each would make the page slow. So trials that
// look alike share one <path>, and a click is matched to the nearest trial by geometry.
//
// Every element of the page that scripts make comes from `add`, which sets only `textContent`. That
// is what keeps users' text from being read as HTML, so do not use `innerHTML` anywhere.

import { isComparison, trials } from "./model.js";
import { selection, setBrush, toggleFocus } from "./selection.js";

/**
 * A trial as one chart shows it: one point, or a line through several.
 * @typedef {object} Mark
 * @property {import("./model.js").Trial} trial
 * @property {[number, number][]} points They are in pixels.
 * @property {string} [shape] Path commands that draw a symbol at the point, in place of a dot.
 */

// These are all in pixels.
const CHARACTER_WIDTH = 6.8;
const CLICK_DISTANCE = 14;
const DRAG_DISTANCE = 5;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Appends an HTML or SVG element to `parent`, and returns it. */
export function add(parent, tag, text = "", attributes = {}) {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  const child = isSvg
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  setAttributes(child, attributes);
  if (text) child.textContent = text;
  return parent.appendChild(child);
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}

/** Cuts out the middle of a text, so that it fits in about `width` pixels. */
export function shortened(text, width) {
  const room = Math.max(Math.floor(width / CHARACTER_WIDTH), 3);
  if (text.length <= room) return text;
  return `${text.slice(0, Math.ceil(room / 2) - 1)}…${text.slice(-Math.floor(room / 2))}`;
}

/** Returns path commands for a line. One point gives a line of no length, whose cap is a dot. */
export function pathOf(points) {
  const line = points.map(([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`).join("L");
  return points.length > 1 ? `M${line}` : `M${line}h0`;
}

/** Returns the distance from a point to the nearest segment of the line through `points`. */
function distanceToLine([x, y], points) {
  let nearest = Infinity;
  points.forEach(([bx, by], index) => {
    const [ax, ay] = points[Math.max(index - 1, 0)];
    const [dx, dy] = [bx - ax, by - ay];
    const along = clamp(((x - ax) * dx + (y - ay) * dy) / (dx ** 2 + dy ** 2 || 1), 0, 1);
    nearest = Math.min(nearest, Math.hypot(x - ax - along * dx, y - ay - along * dy));
  });
  return nearest;
}

/** Returns how a trial is drawn in a chart of `markCount` marks. A higher `order` is on top. */
function styleOf(trial, isDot, markCount) {
  const size = (dot, line) => (isDot ? dot : line);
  if (trial === selection.focus) {
    return { order: 9, colour: trial.colour ?? "var(--text)", width: size(9, 3.5), opacity: 1 };
  }
  if (!selection.matchingSet.has(trial)) {
    return { order: 0, colour: "var(--faint)", width: size(4, 1), opacity: 0.3 };
  }
  if (trial.colour) {
    const order = 8 - (trial.rank ?? 0) / trials.length;
    return { order, colour: trial.colour, width: size(9, 2.2), opacity: 1 };
  }
  const width = markCount > 2000 ? size(3, 0.4) : size(5.5, 1);
  if (trial.hasFailed || trial.hasDiverged) {
    return { order: 3, colour: "var(--failed)", width, opacity: 0.55 };
  }
  const isMuted = trial.isCutShort && !selection.isNarrowed;
  if (isComparison) {
    return { order: 2, colour: trial.sweep.colour, width, opacity: isMuted ? 0.2 : 0.45 };
  }
  return {
    order: isMuted ? 1 : 2,
    colour: isMuted ? "var(--faint)" : "var(--trial)",
    width,
    opacity: 0.75,
  };
}

/** One chart's SVG. `left`, `right`, `top` and `bottom` bound the area inside its axes. */
export class Plot {
  /** @type {Mark[]} The marks that a click can hit. */
  marks = [];
  #svg;
  #brushes = [];
  #wasDragged = false;

  /** The plot is as wide as `holder`, which scrolls if that is less than `leastWidth`. */
  constructor(holder, height, margins = {}, leastWidth = 0) {
    const { left = 52, right = 12, top = 8, bottom = 36 } = margins;
    this.width = Math.max(holder.clientWidth, leastWidth);
    this.left = left;
    this.right = this.width - right;
    this.top = top;
    this.bottom = height - bottom;
    this.#svg = add(holder, "svg", "", { width: this.width, height });
    this.#svg.onpointerdown = (event) => this.#beginDrag(event);
    this.#svg.onclick = (event) => {
      if (!this.#wasDragged) toggleFocus(this.#trialAt(event));
    };
    this.#svg.onpointermove = (event) => {
      holder.title = this.#trialAt(event)?.name ?? "";
    };
  }

  /** Turns a position on the horizontal axis, from 0 to 1, into pixels. */
  x(position) {
    return this.left + position * (this.right - this.left);
  }

  /** Turns a position on the vertical axis, from 0 at the bottom to 1, into pixels. */
  y(position) {
    return this.bottom - position * (this.bottom - this.top);
  }

  /** Writes text in at most `width` pixels. If that is not all of `fullText`, a tooltip has it. */
  label(text, x, y, anchor, width, fullText = text) {
    const shown = shortened(text, width);
    // A label at the end of an axis must not be cut by the picture's edge.
    const half = anchor === "middle" ? (shown.length * CHARACTER_WIDTH) / 2 : 0;
    const element = add(this.#svg, "text", shown, {
      x: clamp(x, half, this.width - half),
      y,
      "text-anchor": anchor,
    });
    if (shown !== fullText) add(element, "title", fullText);
    return element;
  }

  path(d, stroke, width = 1, opacity = 1) {
    return add(this.#svg, "path", "", {
      d,
      style: `stroke:${stroke}`,
      "stroke-width": width,
      opacity,
    });
  }

  /** Draws the grid, the labels of both scales' ticks, and the horizontal axis's name. */
  axes(xScale, xName, yScale) {
    const width = this.right - this.left;
    const xTicks = xScale.ticks(Math.max(width / 55, 3));
    const spacing = xTicks.length > 1 ? xTicks[1].position - xTicks[0].position : 1;
    const room = xScale.band ? width * spacing - 4 : 99;
    for (const { position, text, fullText } of xTicks) {
      this.path(`M${this.x(position)} ${this.top}V${this.bottom}`, "var(--line)");
      this.label(text, this.x(position), this.bottom + 14, "middle", room, fullText);
    }
    for (const { position, text } of yScale.ticks(5)) {
      this.path(`M${this.left} ${this.y(position)}H${this.right}`, "var(--line)");
      this.label(text, this.left - 4, this.y(position) + 4, "end", this.left - 1);
    }
    this.label(xName, this.x(0.5), this.bottom + 30, "middle", width);
  }

  /** Draws the marks, with one path for each style, and rings the trial that is in focus. */
  draw(marks) {
    this.marks = marks.filter((mark) => mark.points.length);
    const layers = new Map();
    for (const { trial, points, shape } of this.marks) {
      const style = styleOf(trial, points.length === 1 && !shape, this.marks.length);
      const key = JSON.stringify(style);
      if (!layers.has(key)) layers.set(key, { ...style, parts: [] });
      layers.get(key).parts.push(pathOf(points) + (shape ?? ""));
    }
    for (const { colour, width, opacity, parts } of [...layers.values()].sort(
      (a, b) => a.order - b.order,
    )) {
      this.path(parts.join(""), colour, width, opacity);
    }
    for (const { points } of this.marks.filter((mark) => mark.trial === selection.focus)) {
      const [cx, cy] = points.at(-1);
      add(this.#svg, "circle", "", {
        cx,
        cy,
        r: 8,
        class: "focus",
        style: "fill:none;stroke:var(--text);stroke-width:2",
      });
    }
  }

  /** Lets a drag select a span of a column: across the plot, or along a vertical axis at `x`. */
  addBrush(column, x = null) {
    const isAcross = x === null;
    const boxOf = ([from, to]) =>
      isAcross
        ? {
            x: this.x(from),
            y: this.top,
            width: this.x(to) - this.x(from),
            height: this.bottom - this.top,
          }
        : { x: x - 9, y: this.y(to), width: 18, height: this.y(from) - this.y(to) };
    const box = boxOf(selection.brushes.get(column) ?? [0, 0]);
    const element = add(this.#svg, "rect", "", { class: "brush", "data-column": column, ...box });
    const positionAt = ([px, py]) =>
      isAcross
        ? (px - this.left) / (this.right - this.left)
        : (this.bottom - py) / (this.bottom - this.top);
    this.#brushes.push({
      column,
      show: (span) => setAttributes(element, boxOf(span)),
      positionAt: (point) => clamp(positionAt(point), 0, 1),
      isAt: ([px]) => isAcross || Math.abs(px - x) < 20,
    });
  }

  #pointOf(event) {
    const box = this.#svg.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  /** Returns the trial near the pointer, or null. Matching trials and leaders are easier to hit. */
  #trialAt(event) {
    const point = this.#pointOf(event);
    let nearest = CLICK_DISTANCE;
    let found = null;
    for (const { trial, points } of this.marks) {
      const penalty = selection.matchingSet.has(trial) ? 0 : 5;
      const bonus = trial.colour ? 1 + 1 / (trial.rank + 1) : 0;
      const distance = distanceToLine(point, points) + penalty - bonus;
      if (distance < nearest) [nearest, found] = [distance, trial];
    }
    return found;
  }

  #beginDrag(event) {
    this.#wasDragged = false;
    const start = this.#pointOf(event);
    // A finger scrolls the page, so only a mouse or a pen brushes.
    const brush = event.pointerType !== "touch" && this.#brushes.find(({ isAt }) => isAt(start));
    if (!brush) return;
    const spanTo = (now) => [start, this.#pointOf(now)].map(brush.positionAt).sort((a, b) => a - b);
    const move = (now) => {
      this.#wasDragged ||= distanceToLine(this.#pointOf(now), [start]) > DRAG_DISTANCE;
      if (this.#wasDragged) brush.show(spanTo(now));
    };
    const release = (now) => {
      removeEventListener("pointermove", move);
      if (this.#wasDragged) setBrush(brush.column, spanTo(now));
    };
    // These listen on the window, since a drag may end outside the plot.
    addEventListener("pointermove", move);
    addEventListener("pointerup", release, { once: true });
  }
}
