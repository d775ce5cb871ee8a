// Building elements, and bringing the page up to date with them. A string only ever becomes text.

export const $ = (selector) => document.querySelector(selector);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    // The content security policy forbids the style attribute, but not the object model.
    if (name === "style") node.style.cssText = value;
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...present(children));
  return node;
}

export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Gives `parent` these children by changing as little as it can, so that focus, selections and clicks survive. */
export function render(parent, ...children) {
  const focused = document.activeElement;
  morphChildren(parent, h("div", {}, children));
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

const keyOf = (node, place) => `${node.nodeName} ${node.dataset?.key ?? `at ${place}`}`;

function morphChildren(parent, model) {
  const old = new Map([...parent.childNodes].map((node, place) => [keyOf(node, place), node]));
  const wanted = [...model.childNodes].map((node, place) => morph(old.get(keyOf(node, place)), node));
  const kept = new Set(wanted);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function morph(node, model) {
  if (!node || node.isEqualNode(model)) return node ?? model;
  if (node.nodeType === Node.TEXT_NODE) return Object.assign(node, { data: model.data });
  for (const name of node.getAttributeNames()) if (!model.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of model.attributes) {
    if (name === "style") node.style.cssText = value;
    else if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  morphChildren(node, model);
  return node;
}

/** Handles clicks on whatever has `data-NAME`, now or later. The handler gets that element's dataset. */
export function onClick(name, handler) {
  document.addEventListener("click", (event) => {
    const target = event.target.closest(`[data-${name}]`);
    if (target) handler(target.dataset, target);
  });
}

let toastTimer;

export function toast(text) {
  // Behind a modal dialog it would be neither seen nor announced.
  ($("dialog[open]") ?? document.body).append($("#toast"));
  $("#toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), 3000 + 50 * text.length);
}
