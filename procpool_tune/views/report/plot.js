// Drawing in SVG. Users' text only ever goes in as `textContent`.
const CHARACTER_WIDTH = 6.8;
const PICK_DISTANCE = 14;

function add(parent, tag, text = "", attributes = {}) {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  const child = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  if (text) child.textContent = text;
  return parent.appendChild(child);
}

function shortened(text, width) {
  const room = Math.max(Math.floor(width / CHARACTER_WIDTH), 3);
  return text.length <= room ? text : `${text.slice(0, Math.ceil(room / 2) - 1)}…${text.slice(-Math.floor(room / 2))}`;
}

function distanceToLine([x, y], points) {
  let nearest = Infinity;
  points.forEach(([bx, by], index) => {
    const [ax, ay] = points[Math.max(index - 1, 0)];
    const along = ((x - ax) * (bx - ax) + (y - ay) * (by - ay)) / ((bx - ax) ** 2 + (by - ay) ** 2 || 1);
    const share = Math.min(Math.max(along, 0), 1);
    nearest = Math.min(nearest, Math.hypot(x - ax - share * (bx - ax), y - ay - share * (by - ay)));
  });
  return nearest;
}

const pathOf = (points) => `M${points.map(([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`).join("L")}${points.length > 1 ? "" : "h0"}`;

class Plot {
  constructor(holder, height, margins = {}, leastWidth = 0) {
    const width = Math.max(holder.clientWidth, leastWidth);
    const { left = 52, right = 12, top = 8, bottom = 36 } = margins;
    Object.assign(this, { left, top, right: width - right, bottom: height - bottom, marks: [], brushable: [] });
    this.svg = add(holder, "svg", "", { width, height });
    this.svg.onpointerdown = (event) => this.press(event);
    this.svg.onclick = (event) => this.wasDragged || onPick(this.pick(this.at(event)));
    this.svg.onpointermove = (event) => (holder.title = this.pick(this.at(event))?.name ?? "");
  }

  x = (place) => this.left + place * (this.right - this.left);
  y = (place) => this.bottom - place * (this.bottom - this.top);

  at(event) {
    const box = this.svg.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  label(text, x, y, anchor, width, whole = text) {
    const element = add(this.svg, "text", shortened(text, width), { x, y, "text-anchor": anchor });
    // A label at the end of an axis must not be cut by the picture's edge.
    const half = (anchor === "middle" ? element.textContent.length * CHARACTER_WIDTH : 0) / 2;
    element.setAttribute("x", Math.min(Math.max(x, half), this.svg.getAttribute("width") - half));
    if (element.textContent !== whole) add(element, "title", whole);
    return element;
  }

  path(d, stroke, width = 1, opacity = 1) {
    return add(this.svg, "path", "", { d, style: `stroke:${stroke}`, "stroke-width": width, opacity });
  }

  axes(xScale, xName, yScale) {
    const across = xScale.ticks(Math.max((this.right - this.left) / 55, 3));
    const room = (this.right - this.left) * (across.length > 1 ? across[1].place - across[0].place : 1) - 4;
    for (const { place, text, whole } of across) {
      this.path(`M${this.x(place)} ${this.top}V${this.bottom}`, "var(--line)");
      this.label(text, this.x(place), this.bottom + 14, "middle", xScale.band ? room : 99, whole);
    }
    for (const { place, text } of yScale.ticks(5)) {
      this.path(`M${this.left} ${this.y(place)}H${this.right}`, "var(--line)");
      this.label(text, this.left - 4, this.y(place) + 4, "end", this.left - 1);
    }
    this.label(xName, this.x(0.5), this.bottom + 30, "middle", this.right - this.left);
  }

  // A mark is a trial with one point or a line of them. Marks that look alike share a path.
  draw(marks) {
    this.marks = marks.filter((mark) => mark.points.length);
    const layers = new Map();
    for (const { trial, points, shape } of this.marks) {
      const look = lookOf(trial, points.length === 1 && !shape, this.marks.length);
      const key = JSON.stringify(look);
      if (!layers.has(key)) layers.set(key, { ...look, parts: [] });
      layers.get(key).parts.push(pathOf(points) + (shape ?? ""));
    }
    for (const { colour, width, opacity, parts } of [...layers.values()].sort((a, b) => a.order - b.order)) {
      this.path(parts.join(""), colour, width, opacity);
    }
    for (const { points } of this.marks.filter((mark) => mark.trial === view.focus)) {
      const [cx, cy] = points.at(-1);
      add(this.svg, "circle", "", { cx, cy, r: 8, class: "focus", style: "fill:none;stroke:var(--text);stroke-width:2" });
    }
  }

  pick(point) {
    let [nearest, found] = [PICK_DISTANCE, null];
    for (const { trial, points } of this.marks) {
      const distance = distanceToLine(point, points) + (view.chosen.has(trial) ? 0 : 5) - (trial.colour ? 1 + 1 / (trial.rank + 1) : 0);
      if (distance < nearest) [nearest, found] = [distance, trial];
    }
    return found;
  }

  // Dragging selects a span of a column: across the plot, or along the upright axis at `x`.
  brush(column, x = null) {
    const boxOf = ([from, to]) =>
      x === null
        ? { x: this.x(from), y: this.top, width: this.x(to) - this.x(from), height: this.bottom - this.top }
        : { x: x - 9, y: this.y(to), width: 18, height: this.y(from) - this.y(to) };
    const element = add(this.svg, "rect", "", { class: "brush", "data-column": column, ...boxOf(view.brushes.get(column)?.span ?? [0, 0]) });
    const show = (span) => Object.entries(boxOf(span)).forEach(([name, value]) => element.setAttribute(name, value));
    const placeAt = ([px, py]) => {
      const place = x === null ? (px - this.left) / (this.right - this.left) : (this.bottom - py) / (this.bottom - this.top);
      return Math.min(Math.max(place, 0), 1);
    };
    this.brushable.push({ column, show, placeAt, isAt: ([px]) => x === null || Math.abs(px - x) < 20 });
  }

  // A finger scrolls the page, so only a mouse or a pen brushes.
  press(event) {
    const start = this.at(event);
    const brush = event.pointerType !== "touch" && this.brushable.find(({ isAt }) => isAt(start));
    this.wasDragged = false;
    if (!brush) return;
    const spanTo = (now) => [brush.placeAt(start), brush.placeAt(this.at(now))].sort((a, b) => a - b);
    const move = (now) => {
      this.wasDragged ||= distanceToLine(this.at(now), [start]) > 5;
      if (this.wasDragged) brush.show(spanTo(now));
    };
    const release = (now) => {
      removeEventListener("pointermove", move);
      if (this.wasDragged) onBrush(brush.column, spanTo(now));
    };
    addEventListener("pointermove", move);
    addEventListener("pointerup", release, { once: true });
  }
}

function lookOf(trial, isDot, crowd) {
  const size = (dot, line) => (isDot ? dot : line);
  if (trial === view.focus) return { order: 9, colour: trial.colour ?? "var(--text)", width: size(9, 3.5), opacity: 1 };
  if (!view.chosen.has(trial)) return { order: 0, colour: "var(--faint)", width: size(4, 1), opacity: 0.3 };
  if (trial.colour) return { order: 8 - (trial.rank ?? 0) / trials.length, colour: trial.colour, width: size(9, 2.2), opacity: 1 };
  const width = crowd > 2000 ? size(3, 0.4) : size(5.5, 1);
  if (trial.isDead || trial.hasDiverged) return { order: 3, colour: "var(--dead)", width, opacity: 0.55 };
  const isMinor = trial.isCutShort && !view.isNarrowed;
  if (isComparison) return { order: 2, colour: trial.sweep.colour, width, opacity: isMinor ? 0.2 : 0.45 };
  return { order: isMinor ? 1 : 2, colour: isMinor ? "var(--faint)" : "var(--trial)", width, opacity: 0.75 };
}
