// Lays markup that the server has rendered and escaped over a part of the page.

const trust = { createHTML: (html) => html };
const parts = window.trustedTypes?.createPolicy("parts", trust) ?? trust;

// Changes only what differs, which keeps the focus, the scrolling and any selected text.
function morph(old, fresh) {
  const named = new Map([...old.children].filter((e) => e.id).map((e) => [e.id, e]));
  const wanted = new Set([...fresh.children].map((e) => e.id));
  for (const [id, element] of named) if (!wanted.has(id)) element.remove();
  let place = old.firstChild;
  for (const node of [...fresh.childNodes]) {
    const alike = place?.nodeName === node.nodeName && !place.id ? place : null;
    const kept = node.id ? named.get(node.id) : alike;
    if (kept && kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? node, place);
    if (!kept || kept.isEqualNode(node)) continue;
    if (kept.nodeType !== Node.ELEMENT_NODE) {
      kept.nodeValue = node.nodeValue;
      continue;
    }
    for (const { name } of [...kept.attributes])
      if (!node.hasAttribute(name) && name !== "open") kept.removeAttribute(name);
    for (const { name, value } of node.attributes)
      if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
    morph(kept, node);
  }
  while (place) {
    const next = place.nextSibling;
    place.remove();
    place = next;
  }
}

// The element `frozen` is left as it is. Returns what would have taken its place.
export function show(part, html, frozen) {
  const template = document.createElement("template");
  template.innerHTML = parts.createHTML(html);
  const heldBack = frozen && template.content.getElementById(frozen.id);
  heldBack?.replaceWith(frozen.cloneNode(true));
  const focused = document.activeElement;
  morph(part, template.content);
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  return heldBack;
}
