// Building elements. A string only ever becomes a text node, so nothing from the cluster is parsed as markup.

/** Make an element. `tag` may carry classes, as in "td.number". Children that are false or null are left out. */
export function element(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = document.createElement(name);
  made.classList.add(...classes);
  made.append(...present(children));
  return made;
}

/** Make a button. Its `key` must stand for what it does, since `show` takes equal keys for the same button. */
export function button(tag, key, onClick, ...children) {
  const made = element(tag, ...children);
  made.type = "button";
  made.dataset.key = key;
  made.addEventListener("click", onClick);
  return made;
}

/** Make a table from its header cells and its rows. */
export function table(headers, rows) {
  return element("table", element("thead", element("tr", headers)), element("tbody", rows));
}

/** Make a bar of parts, each a [class, amount], of which `total` fills the width. */
export function bar(total, parts) {
  const made = element("div.meter");
  for (const [name, amount] of parts.filter(([, amount]) => amount > 0)) {
    const part = made.appendChild(element(`span.${name}`));
    part.style.width = `${(100 * amount) / total}%`;
  }
  return made;
}

/** Give a container these children. What has not changed stays, and with it a selection or a click under way. */
export function show(container, ...children) {
  const focusedKey = container.contains(document.activeElement) && document.activeElement.dataset.key;
  update(container, element("div", children));
  if (focusedKey) container.querySelector(`[data-key="${CSS.escape(focusedKey)}"]`)?.focus({ preventScroll: true });
}

function update(shown, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((child, index) => {
    const old = shown.childNodes[index];
    if (!old) shown.append(child);
    else if (withoutChildren(old) === withoutChildren(child)) update(old, child);
    else old.replaceWith(child);
  });
  while (shown.childNodes.length > children.length) shown.lastChild.remove();
}

/** Describe a node by its name, text and attributes, for comparing. */
function withoutChildren(node) {
  const attributes = [...(node.attributes ?? [])].map(({ name, value }) => [name, value]);
  return JSON.stringify([node.nodeName, node.nodeValue, attributes]);
}

function present(children) {
  return children.flat(Infinity).filter((child) => child || child === 0);
}
