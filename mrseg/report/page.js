"use strict";

for (const box of document.querySelectorAll("input[data-layer]")) {
  const show = () => {
    for (const image of document.querySelectorAll(`img[data-layer="${box.dataset.layer}"]`)) {
      image.hidden = !box.checked;
    }
  };
  box.addEventListener("change", show);
  show();
}

for (const figure of document.querySelectorAll(".slices figure")) {
  figure.addEventListener("click", () => figure.classList.toggle("large"));
}

// A heading sits over its column's numbers.
for (const cell of document.querySelectorAll("tbody tr:first-child td.number")) {
  cell.closest("table").tHead.rows[0].cells[cell.cellIndex].classList.add("number");
}

const collator = new Intl.Collator("en", { numeric: true });

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const entries = Array.from(body.rows, (row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, number: Number(cell.dataset.sort), text: cell.textContent };
  });
  // Cells with no number go last, whichever way the numbers run.
  entries.sort(
    (a, b) =>
      isNaN(a.number) - isNaN(b.number) ||
      sign * (isNaN(a.number) ? collator.compare(a.text, b.text) : a.number - b.number),
  );
  body.replaceChildren(); // far quicker than taking the rows out one by one
  for (const entry of entries) body.append(entry.row);
}

for (const button of document.querySelectorAll(".sortable th button")) {
  button.parentNode.addEventListener("click", () => sortBy(button.parentNode));
}

for (const search of document.querySelectorAll("input[type=search]")) {
  const rows = Array.from(search.closest("section").querySelectorAll("tbody tr"));
  const texts = rows.map((row) => Array.from(row.cells, (cell) => cell.textContent).join("\t").toLowerCase());
  search.addEventListener("input", () => {
    const wanted = search.value.toLowerCase();
    rows.forEach((row, index) => (row.hidden = !texts[index].includes(wanted)));
  });
}
