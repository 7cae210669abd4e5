// Views describe elements, and `patch` makes the document match. Text only ever becomes text nodes and attributes.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */
/** @typedef {{ tag: string, attributes: Attributes, children: (Shape | string)[] }} Shape */
/** @typedef {Shape | string | false | null | undefined | readonly Child[]} Child */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, Shape>} */
const drawn = new WeakMap();

/** @type {(children: readonly Child[]) => (Shape | string)[]} */
const flatten = (children) =>
  children.flatMap((child) => (!child ? [] : typeof child === "string" || "tag" in child ? [child] : flatten(child)));

/**
 * Describes an element. Classes may follow the tag, as in "p.note". An element whose `key` changes is made anew.
 * @param {string} selector
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {Shape}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  const names = [...classes, attributes.class].filter(Boolean).join(" ");
  return { tag, attributes: { ...attributes, class: names || null }, children: flatten(children) };
}

/**
 * Changes only what differs, so that focus, typing and selected text outlast an update.
 * @param {Element} parent
 * @param {readonly Child[]} children
 */
export function patch(parent, children) {
  const wanted = flatten(children);
  const keys = new Set(wanted.map((child) => typeof child !== "string" && child.attributes.key));
  let next = parent.firstChild;
  for (const child of wanted) {
    while (next && isGone(next, keys)) next = removeAndGoOn(next);
    const node = next && fits(next, child) ? next : parent.insertBefore(create(parent, child), next);
    const isInPlaceOfOld = node !== next && next && !drawn.get(next)?.attributes.key;
    const isKeyed = typeof child !== "string" && child.attributes.key;
    if (next && isInPlaceOfOld && !isKeyed) next.remove();
    if (typeof child !== "string") update(/** @type {HTMLElement} */ (node), child);
    else if (node.nodeValue !== child) node.nodeValue = child;
    next = node.nextSibling;
  }
  while (next) next = removeAndGoOn(next);
}

/** @type {(node: ChildNode, keys: Set<unknown>) => boolean} */
function isGone(node, keys) {
  const key = drawn.get(node)?.attributes.key;
  return Boolean(key) && !keys.has(key);
}

/** @param {ChildNode} node */
function removeAndGoOn(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/** @type {(node: Node, child: Shape | string) => boolean} */
function fits(node, child) {
  const old = drawn.get(node);
  if (typeof child === "string") return node instanceof Text;
  return old?.tag === child.tag && old.attributes.key === child.attributes.key;
}

/** @type {(parent: Element, child: Shape | string) => ChildNode} */
function create(parent, child) {
  if (typeof child === "string") return new Text(child);
  const isSvg = child.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

/** @type {(element: HTMLElement, shape: Shape) => void} */
function update(element, shape) {
  const old = drawn.get(element)?.attributes ?? {};
  drawn.set(element, shape);
  // A list can only take a value once it has its options.
  patch(element, shape.children);
  for (const name of Object.keys({ ...old, ...shape.attributes })) {
    const value = shape.attributes[name];
    const isChosen = name === "value" && element instanceof HTMLSelectElement;
    if (name === "key" || (value === old[name] && !isChosen)) continue;
    if (name.startsWith("on")) Reflect.set(element, name, value ?? null);
    else if (name === "value") {
      // Setting a time that is being typed would cut the typing short.
      const isBeingTyped = element.matches('[type="datetime-local"]:focus');
      if (!isBeingTyped && Reflect.get(element, name) !== value) Reflect.set(element, name, value ?? "");
    }
    // The content security policy forbids the attribute.
    else if (name === "style") element.style.cssText = String(value ?? "");
    else if (value === null || value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
}
