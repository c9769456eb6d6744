// Shows one visit in every slice at once.

const FLIP_MS = 600;
const buttons = all("button[data-visit]");
const play = one("#play");
let shown = buttons.length - 1;

function show(visit) {
  shown = (visit + buttons.length) % buttons.length;
  for (const image of all("img[data-visit]")) image.hidden = image.dataset.visit != shown;
  for (const button of buttons) button.setAttribute("aria-pressed", button.dataset.visit == shown);
}

buttons.forEach((button, visit) => button.addEventListener("click", () => show(visit)));
for (const figure of all("#flip figure")) figure.addEventListener("click", () => show(shown + 1));
addEventListener("keydown", (event) => {
  const key = pressed(event);
  const step = { arrowleft: -1, arrowright: 1 }[key];
  if (step) show(shown + step);
  if (key === "p") play.click();
});
setInterval(() => play.checked && show(shown + 1), FLIP_MS);
