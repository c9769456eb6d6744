// What every page's script uses.

const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const grouped = (number) => number.toLocaleString("en");

// Strings among the children become text, never markup.
function filled(node, attributes, ...children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, ...children);

// A key's name in lower case, unless it is being typed or is the browser's own shortcut.
function pressed(event) {
  const typing = event.target.matches("textarea, select, input:not([type=checkbox])");
  return typing || event.ctrlKey || event.metaKey || event.altKey ? "" : event.key.toLowerCase();
}

// How the page was left in this tab, so that Back, a link and a reload all return to it.
const viewKey = `mrseg view ${location.pathname}`;
const view = {};
try {
  Object.assign(view, JSON.parse(sessionStorage.getItem(viewKey)));
  addEventListener("pagehide", () => sessionStorage.setItem(viewKey, JSON.stringify(view)));
} catch {
  // With storage switched off, the page starts afresh.
}

const stateOf = (control) => (control.type === "checkbox" ? "checked" : "value");

// The browser would restore a control itself, after the script has read it and without telling it.
function remember(control, changed) {
  control.setAttribute("autocomplete", "off");
  if (control.name in view) control[stateOf(control)] = view[control.name];
  control.addEventListener("input", () => {
    view[control.name] = control[stateOf(control)];
    changed();
  });
}
