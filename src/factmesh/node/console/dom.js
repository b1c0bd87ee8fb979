// The only place where elements are made. Whatever is not an element becomes a text node.

const LINKABLE = /^(#\/|https?:\/\/)/i;

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === false || value == null) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name !== "href" || LINKABLE.test(value)) {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  return fill(element, children);
}

/** Replaces the children. Lists are flattened; null, false and "" are left out. */
export function fill(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false && child !== "") fragment.append(child);
  }
  element.replaceChildren(fragment);
  return element;
}

/** h("p.quiet", {title: "…"}, "text"). The attributes may be left out. */
function maker(create) {
  return (selector, ...rest) => {
    const [tag, ...classes] = selector.split(".");
    const element = create(tag);
    element.classList.add(...classes.filter(Boolean));
    const attributes = rest[0]?.constructor === Object ? rest.shift() : null;
    return filled(element, attributes, rest);
  };
}

export const h = maker((tag) => document.createElement(tag));
export const svg = maker((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

/** Saves a file. Its type keeps a browser from ever showing it as a page of this origin. */
export function save(name, content) {
  const link = h("a", { download: name });
  link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
