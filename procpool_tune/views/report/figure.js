// Saves a chart as a file that stands alone: on white, with its legend, and with no style sheet.

import { add, setAttributes } from "./dom.js";
import { CHARACTER_WIDTH } from "./plot.js";

/** A chart of 600 pixels then has over 300 dots an inch across a printed page. */
const PNG_SCALE = 4;
const LEGEND_LINE = 18;
const STYLES = [
  "fill",
  "stroke",
  "stroke-width",
  "stroke-linecap",
  "stroke-linejoin",
  "paint-order",
  "font-size",
];

/** Downloads a chart's SVG with these entries of a legend. `format` is "svg" or "png". */
export async function saveFigure(svg, legend, title, format) {
  const { source, width, height } = standalone(svg, legend, title);
  let blob = new Blob([source], { type: "image/svg+xml" });
  if (format === "png") {
    const image = new Image();
    image.src = `data:image/svg+xml,${encodeURIComponent(source)}`;
    await image.decode();
    const canvas = new OffscreenCanvas(width * PNG_SCALE, height * PNG_SCALE);
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
    blob = await canvas.convertToBlob();
  }
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = `${title.replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 80)}.${format}`;
  link.click();
  URL.revokeObjectURL(link.href);
}

function standalone(svg, legend, title) {
  // The copy is put in the page for a moment, so that the browser works out its light colours.
  const holder = add(document.body, "div", "", { class: "figure" });
  const copy = holder.appendChild(svg.cloneNode(true));
  for (const element of copy.querySelectorAll(".brush, title")) element.remove();
  const width = Number(svg.getAttribute("width"));
  const height = addLegend(copy, legend, width, Number(svg.getAttribute("height")));
  setAttributes(copy, { height, viewBox: `0 0 ${width} ${height}` });
  copy.setAttribute("font-family", "Helvetica, Arial, sans-serif");
  const styled = [...copy.querySelectorAll("path, text, circle")].map((element) => {
    const style = getComputedStyle(element);
    return [element, STYLES.map((name) => [name, style.getPropertyValue(name)])];
  });
  holder.remove();
  for (const [element, styles] of styled) {
    element.removeAttribute("style");
    setAttributes(element, Object.fromEntries(styles));
  }
  copy.prepend(add(copy, "title", title), add(copy, "rect", "", { width, height, fill: "white" }));
  return { source: new XMLSerializer().serializeToString(copy), width, height };
}

/** Draws the legend in lines below `top`, and returns the height that the figure then has. */
function addLegend(svg, legend, width, top) {
  let [x, y] = [width, top - LEGEND_LINE / 2];
  for (const entry of legend) {
    const length = 44 + entry.name.length * CHARACTER_WIDTH;
    if (x + length > width) [x, y] = [8, y + LEGEND_LINE];
    addSymbol(svg, entry, x, y);
    add(svg, "text", entry.name, { x: x + 30, y: y + 4 });
    x += length;
  }
  return y + LEGEND_LINE / 2 + 4;
}

/** Draws a legend's symbol, 26 pixels wide: a line if it has `dashes`, its `shape`, or a dot. */
export function addSymbol(svg, { colour, dashes, shape }, x, y) {
  add(svg, "path", "", {
    d: dashes ? `M${x + 2} ${y}h23` : `M${x + 18} ${y}${shape ?? "h0"}`,
    style: `stroke:${colour}`,
    "stroke-width": dashes ? 2.2 : shape ? 1.2 : 8,
    "stroke-dasharray": dashes ?? "none",
  });
}
