// The galleries' switches, and the viewer that enlarges a slice.

function applySwitches(gallery) {
  const off = new Set(all("[data-switch]:not(:checked)", gallery).map((box) => box.dataset.switch));
  for (const path of all("[data-layer]", gallery)) path.toggleAttribute("hidden", off.has(path.dataset.layer));
  for (const box of all("[data-style]", gallery)) gallery.classList.toggle(box.dataset.style, box.checked);
}

// It moves into the slice's gallery, and borrows its switches, so that they work on it too.
const viewer = html("dialog", { id: "viewer", "aria-label": "Enlarged slice" });
const caption = html("output", {});
const stage = html("div", { class: "slices", tabindex: -1 });
const viewerKeys = { arrowleft: "← Previous", arrowright: "Next →", escape: "Close (Esc)" };
const viewerButtons = Object.entries(viewerKeys).map(([key, text]) =>
  Object.assign(html("button", {}, text), { onclick: () => slicesKey(key) }),
);
viewer.append(html("p", { class: "controls" }, caption, ...viewerButtons), stage);
stage.addEventListener("click", closeViewer);
viewer.addEventListener("close", () => viewer.open || closeViewer());
let enlarged = null;
let borrowed = null;

const slicesOf = (root) => all(".panel figure", root);

const middleOf = (figure) => figure.getBoundingClientRect().top + figure.offsetHeight / 2;
const inView = (figure) => middleOf(figure) > 0 && middleOf(figure) < innerHeight;

// By place, since the review puts the sections in another order.
function firstInView() {
  const figures = slicesOf(document).sort((a, b) => Math.round(middleOf(a) - middleOf(b)));
  return figures.find((figure) => middleOf(figure) > 0) ?? figures.at(-1);
}

function enlarge(figure) {
  const gallery = figure.closest(".gallery");
  const copy = figure.cloneNode(true);
  for (const name of ["tabindex", "role"]) copy.removeAttribute(name);
  stage.replaceChildren(copy);
  const figures = slicesOf(gallery);
  const heading = one("h3", figure.closest(".panel")) ?? one("h2", gallery);
  const place = `${one("img", figure).alt}, ${one("figcaption", figure).textContent}`;
  caption.value = `${heading.textContent}: ${place} (${figures.indexOf(figure) + 1} of ${figures.length})`;
  enlarged = figure;
  if (viewer.open) return;
  borrowed = one(".switches", gallery);
  if (borrowed) {
    borrowed.style.height = `${borrowed.getBoundingClientRect().height}px`; // so that the page behind stays still
    stage.before(html("div", { class: "switches" }, ...borrowed.childNodes));
  }
  gallery.append(viewer);
  viewer.showModal();
  stage.focus();
}

function closeViewer() {
  if (!enlarged) return;
  const bar = one(".switches", viewer);
  borrowed?.append(...bar.childNodes);
  borrowed?.removeAttribute("style");
  bar?.remove();
  viewer.close();
  viewer.remove();
  enlarged.focus();
  enlarged = null;
}

// Left and right go through the gallery; up and down go to the same place in another row.
function stepViewer(along, across) {
  const gallery = enlarged.closest(".gallery");
  const rows = across ? all(".panel", gallery).map(slicesOf) : [slicesOf(gallery)];
  const at = rows.findIndex((row) => row.includes(enlarged));
  const row = rows.at((at + across) % rows.length);
  const column = Math.min(rows[at].indexOf(enlarged), row.length - 1);
  enlarge(row.at((column + along) % row.length));
}

function toggleStyle(style) {
  const boxes = all(`[data-style=${style}]`);
  const wanted = !(one(`[data-style=${style}]`, viewer) ?? boxes[0])?.checked;
  for (const box of boxes) if (box.checked !== wanted) box.click();
}

// Returns whether the key means anything here.
function slicesKey(key) {
  const focused = document.activeElement.closest(".panel figure");
  const actions = { f: () => toggleStyle("filled"), h: () => toggleStyle("bare") };
  if (enlarged) {
    Object.assign(actions, {
      arrowleft: () => stepViewer(-1, 0),
      arrowright: () => stepViewer(1, 0),
      arrowup: () => stepViewer(0, -1),
      arrowdown: () => stepViewer(0, 1),
      escape: closeViewer,
      z: closeViewer,
    });
  } else {
    actions.z = () => enlarge(focused && inView(focused) ? focused : firstInView());
    if (focused) actions.enter = actions[" "] = actions.z;
  }
  actions[key]?.();
  return key in actions;
}

addEventListener("keydown", (event) => slicesKey(pressed(event)) && event.preventDefault());
addEventListener("beforeprint", closeViewer);

for (const gallery of all(".gallery")) {
  for (const box of all(".switches input", gallery)) remember(box, () => applySwitches(gallery));
  for (const figure of slicesOf(gallery)) figure.addEventListener("click", () => enlarge(figure));
  applySwitches(gallery);
}
