// Makes and updates the page's elements.
//
// Every element that scripts make comes from `add`, which sets only `textContent`. That is what
// keeps users' text from being read as HTML, so do not use `innerHTML` anywhere.

const TOAST_MS = 6000;
let toastTimer;

export const find = (selector) => document.querySelector(selector);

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

export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}

export function addButton(parent, text, onclick, attributes = {}) {
  return Object.assign(add(parent, "button", text, attributes), { onclick });
}

export const addNote = (parent, text) => add(parent, "p", text, { class: "note" });

/**
 * Gives `element` the children that `build` adds to an empty one, and changes only what differs.
 *
 * The elements that stay keep their focus, scroll and selected text, and stay unfolded. An element
 * with a `data-key` stays only for one with the same key, wherever that is among its siblings.
 */
export function update(element, build) {
  const fresh = element.cloneNode(false);
  build(fresh);
  updateChildren(element, fresh);
}

function updateChildren(element, fresh) {
  const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0]}`;
  const unused = Map.groupBy(element.childNodes, keyOf);
  // A chart is replaced whole, since its handlers belong to one drawing.
  const pairs = [...fresh.childNodes].map((node) => [
    node,
    node.nodeName !== "svg" && unused.get(keyOf(node))?.shift(),
  ]);
  for (const node of [...unused.values()].flat()) node.remove();
  pairs.forEach(([node, old], index) => {
    const [kept, there] = [old || node, element.childNodes[index] ?? null];
    if (kept !== there) element.insertBefore(kept, there);
    if (old) updateNode(old, node);
  });
}

function updateNode(old, node) {
  if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  if (!(old instanceof Element)) return;
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    const value = node.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  Object.assign(old, { onclick: node.onclick, onkeydown: node.onkeydown });
  updateChildren(old, node);
}

/** Shows a message for a few seconds. */
export function toast(text) {
  find("#toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => find("#toast").replaceChildren(), TOAST_MS);
}

export function copy(text) {
  // A page that is neither on localhost nor a file has no clipboard.
  Promise.resolve()
    .then(() => navigator.clipboard.writeText(text))
    .then(
      () => toast("Copied."),
      () => prompt("Copy this:", text),
    );
}
