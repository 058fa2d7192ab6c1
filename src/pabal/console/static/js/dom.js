// The only way that elements are made. Strings become text nodes, and are never parsed.

export const h = (tag, ...rest) => make((name) => document.createElement(name), tag, rest);

export const svg = (tag, ...rest) =>
  make((name) => document.createElementNS("http://www.w3.org/2000/svg", name), tag, rest);

/** Replaces an element's children. Lists are flattened, and blanks are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** `tag` may carry classes, as in "p.muted.small". Attributes, if any, come before children. */
function make(create, tag, children) {
  const [name, ...classes] = tag.split(".");
  const element = create(name);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  return fill(element, children);
}
