// The cards that hold the charts, each with a heading, buttons to save it, and a legend.
//
// A card stays in the page from one drawing to the next, and only its contents are made again. In
// a large sweep, a card that is out of sight is not drawn again until it is scrolled to.

import { add, addButton, find, update } from "./dom.js";
import { addSymbol, saveFigure } from "./figure.js";
import { trials } from "./model.js";
import { Plot, pointer } from "./plot.js";
import { toggleFocus } from "./selection.js";

const MOST_TRIALS_DRAWN_UNSEEN = 1000;

/** For each card that is out of date, the function that draws it. */
const stale = new Map();

/**
 * Makes these the page's cards.
 * @param {{size: string, title: string, draw: (card: Card) => void}[]} charts page.css names the
 *     sizes.
 */
export function showCards(charts) {
  const main = find("#charts");
  const old = Map.groupBy(main.children, (section) => section.dataset.title);
  stale.clear();
  for (const { size, title, draw } of charts) {
    const section =
      old.get(title)?.shift() ?? add(main, "section", "", { class: size, "data-title": title });
    stale.set(section, () => {
      update(section, (fresh) => draw(new Card(fresh, title, innerWidthOf(section))));
    });
  }
  for (const section of [...old.values()].flat()) section.remove();
  [...stale.keys()].forEach((section, index) => {
    if (main.children[index] !== section) main.insertBefore(section, main.children[index]);
  });
  drawStale();
}

const innerWidthOf = (section) =>
  section.clientWidth - 2 * Number.parseFloat(getComputedStyle(section).paddingLeft);

function drawStale(all = trials.length <= MOST_TRIALS_DRAWN_UNSEEN) {
  for (const [section, draw] of stale) {
    const { top, bottom } = section.getBoundingClientRect();
    if (all || !section.firstChild || (bottom > 0 && top < innerHeight)) {
      stale.delete(section);
      draw();
    }
  }
}

addEventListener("scroll", () => pointer.isDown || drawStale());
addEventListener("beforeprint", () => drawStale(true));

/** One drawing of a card. A chart calls `plot` once, and may then add buttons and a legend. */
class Card {
  #legend = [];

  constructor(section, title, width) {
    Object.assign(this, { section, width });
    const top = add(section, "div", "", { class: "top" });
    add(top, "h2", title);
    this.tools = add(top, "span", "", { class: "tools" });
    const saving = add(top, "span", "", { class: "tools" });
    for (const format of ["svg", "png"]) {
      const save = () => saveFigure(this.svg, this.#legend, title, format);
      addButton(saving, format.toUpperCase(), save, { title: "Save this chart" });
    }
  }

  /** Adds the plot, which scrolls if the card is narrower than `leastWidth`. */
  plot(notes, height, margins = {}, leastWidth = 0) {
    const holder = add(this.section, "div", "", { class: "scroll" });
    const plot = new Plot(holder, Math.max(this.width, leastWidth), height, margins);
    this.svg = holder.firstChild;
    this.line = add(this.section, "div", "", { class: "legend" });
    add(this.section, "p", notes.filter(Boolean).join(" "), { class: "note" });
    return plot;
  }

  /** An entry that has a trial is a button, which puts it in focus. */
  legend(entries) {
    this.#legend = entries;
    for (const entry of entries) {
      const item = add(this.line, entry.trial ? "button" : "span");
      addSymbol(add(item, "svg", "", { width: 28, height: 14 }), entry, 0, 7);
      item.append(entry.name);
      if (entry.trial) item.onclick = () => toggleFocus(entry.trial);
    }
  }
}
