// Draws one chart in SVG, and turns clicks and drags on it into a selection.
//
// A chart may show 10,000 trials, and an element for each would make the page slow. So trials that
// look alike share one <path>, and a click is matched to the nearest trial by geometry.

import { add, find, setAttributes, update } from "./dom.js";
import { cellText, isComparison } from "./model.js";
import { scaleOf } from "./scales.js";
import { choose, selection, toggleFocus, view } from "./selection.js";

/**
 * A trial as one chart shows it: one point, or a line through several.
 * @typedef {object} Mark
 * @property {import("./model.js").Trial} trial
 * @property {[number, number][]} points They are in pixels.
 * @property {string} [shape] Path commands that draw a symbol at the point, in place of a dot.
 */

// These are all in pixels.
export const CHARACTER_WIDTH = 6.8;
const CLICK_DISTANCE = 14;
const DRAG_DISTANCE = 5;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** While a button is down, news does not redraw the charts, since that would end a drag. */
export const pointer = { isDown: false, lastMove: null };
let clipCount = 0;

/** Shows the values under the pointer, or hides them if it is not over a chart. */
export function showTip(event = pointer.lastMove) {
  pointer.lastMove = event;
  const svg = event && document.elementFromPoint(event.clientX, event.clientY)?.closest("svg");
  const lines = (!pointer.isDown && svg?.plot?.linesAt(event)) || [];
  const tip = find("#tip");
  tip.hidden = !lines.length;
  if (tip.hidden) return;
  update(tip, (holder) => {
    for (const { text, colour = "var(--text)" } of lines) {
      add(holder, "div", text, { style: `color:${colour}` });
    }
  });
  const { clientX: x, clientY: y } = event;
  const left = x + tip.offsetWidth + 30 > innerWidth ? x - tip.offsetWidth - 14 : x + 14;
  tip.style.left = `${Math.max(left, 0)}px`;
  tip.style.top = `${Math.min(y + 14, innerHeight - tip.offsetHeight)}px`;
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

/**
 * Returns the kind of a trial that is not a leader: its `name` in a legend, its colour, and its
 * `order`, of which a higher is on top.
 */
export function kindOf(trial) {
  const kind = (order, name, colour, opacity) => ({ order, name, colour, opacity });
  if (!selection.matchingSet.has(trial)) return kind(0, "not selected", "var(--faint)", 0.3);
  if (trial.isDiscarded) return kind(0, "discarded", "var(--discarded)", 0.6);
  if (trial.status === "running") return kind(4, "running", "var(--running)", 1);
  if (trial.hasFailed || trial.hasDiverged) return kind(1, "failed", "var(--failed)", 0.45);
  const isMuted = trial.isCutShort && !selection.isNarrowed;
  if (isComparison) return kind(2, trial.sweep.label, trial.sweep.colour, isMuted ? 0.2 : 0.4);
  if (isMuted) return kind(1, "cut short", "var(--faint)", 0.75);
  return kind(2, "other trials", "var(--trial)", 0.6);
}

/** Returns how a trial is drawn in a chart of `markCount` marks. */
function styleOf(trial, isDot, markCount) {
  const size = (dot, line) => (isDot ? dot : line);
  const leader = selection.leaders.get(trial);
  if (trial === selection.focus) {
    return { order: 9, colour: leader?.colour ?? "var(--text)", width: size(9, 3.5), opacity: 1 };
  }
  if (leader) {
    const order = 7 + 1 / (trial.rank + 1);
    return { ...leader, order, width: size(9, 2.2), opacity: 1 };
  }
  const kind = kindOf(trial);
  const isThin = markCount > 1200 && trial.status !== "running";
  kind.width = isThin ? size(3, 0.4) : size(5.5, trial.status === "running" ? 1.6 : 1);
  return kind;
}

/** One chart's SVG. `left`, `right`, `top` and `bottom` bound the area inside its axes. */
export class Plot {
  /** @type {Mark[]} The marks that a click can hit. */
  marks = [];
  #svg;
  /** The columns whose values a tip shows. */
  columns = [];
  #drags = [];
  #wasDragged = false;

  constructor(holder, width, height, { left = 68, right = 12, top = 8, bottom = 36 }) {
    this.width = width;
    this.left = left;
    this.right = this.width - right;
    this.top = top;
    this.bottom = height - bottom;
    this.#svg = add(holder, "svg", "", { width, height, viewBox: `0 0 ${width} ${height}` });
    this.#svg.plot = this;
    this.#svg.onpointerdown = (event) => this.#beginDrag(event);
    this.#svg.onclick = (event) => {
      if (!this.#wasDragged) toggleFocus(this.#trialAt(event));
    };
  }

  /** Returns the lines of the tip for a pointer's event. A chart may replace `tipLines`. */
  linesAt(event) {
    return this.tipLines(this.#trialAt(event), this.#pointOf(event));
  }

  tipLines(trial) {
    if (!trial) return [];
    const cells = this.columns.map((name) => `${name} = ${cellText(trial.get(name))}`);
    return [`${trial.name}: ${trial.statusText}`, ...cells].map((text) => ({ text }));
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

  /** Draws the grid, the labels of both scales' ticks, and the names of both axes. */
  axes(xScale, xName, yScale, yName) {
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
      this.label(text, this.left - 4, this.y(position) + 4, "end", this.left - 15);
    }
    this.label(xName, this.x(0.5), this.bottom + 30, "middle", width);
    const name = this.label(yName, 0, 11, "middle", this.bottom - this.top);
    setAttributes(name, { x: -this.y(0.5), transform: "rotate(-90)" });
  }

  /** Draws the marks, with one path for each style, and rings the trial that is in focus. */
  draw(marks, isClipped = false) {
    this.marks = marks.filter((mark) => mark.points.length);
    const layers = new Map();
    for (const { trial, points, shape } of this.marks) {
      const style = styleOf(trial, points.length === 1 && !shape, this.marks.length);
      const key = style.order + style.colour + style.width + style.opacity;
      if (!layers.has(key)) layers.set(key, { ...style, parts: [] });
      layers.get(key).parts.push(pathOf(points) + (shape ?? ""));
    }
    const clip = isClipped ? { "clip-path": this.#addClip() } : {};
    for (const layer of [...layers.values()].sort((a, b) => a.order - b.order)) {
      const path = this.path(layer.parts.join(""), layer.colour, layer.width, layer.opacity);
      const isLine = layer.dashes && layer.parts[0].includes("L");
      setAttributes(path, { ...clip, "stroke-dasharray": isLine ? layer.dashes : "none" });
    }
    for (const { points } of this.marks.filter((mark) => mark.trial === selection.focus)) {
      const [cx, cy] = points.at(-1);
      add(this.#svg, "circle", "", {
        cx,
        cy,
        r: 8,
        ...clip,
        class: "focus",
        style: "fill:none;stroke:var(--text);stroke-width:2",
      });
    }
  }

  #addClip() {
    const id = `clip${clipCount++}`;
    add(add(this.#svg, "clipPath", "", { id }), "rect", "", this.#boxOf([0, 1], [0, 1]));
    return `url(#${id})`;
  }

  /** Returns the rectangle that a span of positions on each axis covers. */
  #boxOf([left, right], [bottom, top]) {
    const [x, y] = [this.x(left), this.y(top)];
    return { x, y, width: this.x(right) - x, height: this.y(bottom) - y };
  }

  /** Lets a drag select a span of a column: across the plot, or along a vertical axis at `x`. */
  addBrush(column, x = null) {
    const scale = scaleOf(column);
    const boxOf = (across, along) =>
      x === null
        ? this.#boxOf(across, [0, 1])
        : { ...this.#boxOf([0, 0], along), x: x - 9, width: 18 };
    const span = Object.hasOwn(view.brushes, column)
      ? scale.spanOf(view.brushes[column] ?? {})
      : [0, 0];
    this.#drags.push({
      element: add(this.#svg, "rect", "", { class: "brush", ...boxOf(span, span) }),
      boxOf,
      isAt: ([px]) => x === null || Math.abs(px - x) < 20,
      finish(across, along) {
        const brush = scale.brushOf(x === null ? across : along);
        choose({ brushes: { ...view.brushes, [column]: brush }, trial: [] });
      },
    });
  }

  /** Lets a drag zoom in on a rectangle. A flat drag zooms only across, and a thin one only up. */
  addZoom(xScale, yScale) {
    const widened = (span) => (span[1] - span[0] < 0.02 ? [0, 1] : span);
    this.#drags.push({
      element: add(this.#svg, "rect", "", { class: "brush" }),
      boxOf: (across, along) => this.#boxOf(widened(across), widened(along)),
      isAt: () => true,
      finish(across, along) {
        const zoom = [
          ...widened(across).map(xScale.valueAt),
          ...widened(along).map(yScale.valueAt),
        ];
        choose({ zoom, fit: false });
      },
    });
  }

  #pointOf(event) {
    const box = this.#svg.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  /** Returns the matching trial near the pointer, or null. Leaders are easier to hit. */
  #trialAt(event) {
    const point = this.#pointOf(event);
    let nearest = CLICK_DISTANCE;
    let found = null;
    for (const { trial, points } of this.marks) {
      if (!selection.matchingSet.has(trial)) continue;
      const bonus = selection.leaders.has(trial) ? 1 + 1 / (trial.rank + 1) : 0;
      const distance = distanceToLine(point, points) - bonus;
      if (distance < nearest) [nearest, found] = [distance, trial];
    }
    return found;
  }

  #beginDrag(event) {
    this.#wasDragged = false;
    const start = this.#pointOf(event);
    // A finger scrolls the page, so only a mouse or a pen brushes.
    const drag = event.pointerType !== "touch" && this.#drags.find(({ isAt }) => isAt(start));
    if (!drag || event.button) return;
    const spansTo = (now) => {
      const points = [start, this.#pointOf(now)];
      return [
        points.map(([x]) => (x - this.left) / (this.right - this.left)),
        points.map(([, y]) => (this.bottom - y) / (this.bottom - this.top)),
      ].map((span) => span.map((position) => clamp(position, 0, 1)).sort((a, b) => a - b));
    };
    const move = (now) => {
      this.#wasDragged ||= distanceToLine(this.#pointOf(now), [start]) > DRAG_DISTANCE;
      if (this.#wasDragged) setAttributes(drag.element, drag.boxOf(...spansTo(now)));
    };
    const release = (now) => {
      removeEventListener("pointermove", move);
      if (this.#wasDragged) drag.finish(...spansTo(now));
    };
    // These listen on the window, since a drag may end outside the plot.
    addEventListener("pointermove", move);
    addEventListener("pointerup", release, { once: true });
  }
}
