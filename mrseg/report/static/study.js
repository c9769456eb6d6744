// The study's page: its table, plots and review, put together. A row is an index into `scans`.

const study = JSON.parse(one("#data").textContent);
const { scans } = study;
const marks = new Marks(study, marksChanged);

function reviewCell(row) {
  const mark = marks.of(scans[row]);
  const button = html("button", { class: mark.decision }, mark.decision || "review");
  button.onclick = () => review.start(table.rows, row);
  const lapsed = marks.lapsed(scans[row]);
  return [button, html("small", {}, mark.note || (lapsed ? `lapsed (${wordsOf(lapsed)})` : ""))];
}

const reasons = scans.map(({ state, warnings, oddities }) => state && `${state}: ${[...warnings, ...oddities].join("; ")}`);
const stateColumn = { name: "doubtful or outlying", texts: scans.map((scan) => scan.state || "fine") };
const reviewColumn = { name: "review", cell: reviewCell };
const ownColumns = [
  { name: "scan", texts: scans.map((scan) => scan.name), cell: (row) => nameOf(scans[row]) },
  {
    name: "tissues",
    texts: scans.map(() => ""),
    unprinted: true,
    cell: (row) => (scans[row].thumbnail ? [html("img", { alt: "", src: scans[row].thumbnail })] : []),
  },
  reviewColumn,
  {
    name: "look because",
    texts: reasons,
    ranks: [...scans.keys()],
    cell: (row) => [html("div", { class: "reasons", title: reasons[row] }, reasons[row])],
  },
];

function showMarks() {
  reviewColumn.values = scans.map((scan) => marks.of(scan).decision || (marks.lapsed(scan) ? "lapsed" : "unmarked"));
  reviewColumn.texts = scans.map((scan, row) => wordsOf({ ...marks.of(scan), decision: reviewColumn.values[row] }));
  const counts = ["keep", "exclude", "unsure", "lapsed", "unmarked"]
    .map((word) => [reviewColumn.values.filter((value) => value === word).length, word])
    .filter(([count]) => count);
  const unfiled = marks.unfiled.length;
  const unsaved = !marks.storing
    ? "This browser cannot store marks: download them before you close or reload this page."
    : `Marks not yet in the study's table: ${grouped(unfiled)}.`;
  for (const each of all(".tally")) each.textContent = counts.map(([n, word]) => `${grouped(n)} ${word}`).join(" · ");
  for (const each of all(".unsaved")) Object.assign(each, { textContent: unsaved, hidden: marks.storing && !unfiled });
}

// What the review covers is drawn when it closes.
function marksChanged() {
  showMarks();
  if (review.scan) review.describe();
  else drawDependents();
}

function drawDependents() {
  table.draw();
  drawChosen();
}

showMarks();
const table = new LongTable(one("#scans"), [...ownColumns, ...study.columns], (row) => scans[row].state);
const review = new Review(study, marks, table, (row) => {
  drawDependents();
  if (table.rows.includes(row)) table.reveal(row);
});

const plottable = () => [...study.columns, stateColumn, { name: "review", texts: reviewColumn.values }];
function plot(...names) {
  const [up, across] = names.map((name) => plottable().find((column) => column.name === name));
  return scatter(study, up, across, (row) => table.reveal(row));
}

const menus = all("#volumes select");
function drawChosen() {
  one("#chosen").replaceChildren(plot(...menus.map((menu) => menu.value)));
}
const across = study.columns.find(({ group, name }) => group === "participants" && name !== study.plots.at(-1)[1]);
menus.forEach((menu, index) => {
  const offered = plottable().filter((column) => index || column.numbers);
  for (const label of new Set(offered.map(({ group }) => group))) {
    const options = offered.filter(({ group }) => group === label).map(({ name }) => new Option(name, name));
    menu.append(html("optgroup", { label: label ?? "review" }, ...options));
  }
  remember(menu, drawChosen);
  if (!(menu.name in view) || !menu.value) menu.value = ["total_ml", (across ?? stateColumn).name][index];
});
one("#usual").append(...study.plots.map((names) => plot(...names)));
drawChosen();

one("#start").onclick = () => {
  const unmarked = scans.findIndex((scan) => !marks.of(scan).decision);
  review.start([...scans.keys()], Math.max(unmarked, 0));
};
for (const button of all(".download")) button.onclick = () => marks.download();

// #review=NAME opens the review, and #row=NAME, from a scan's report, shows its row.
function followAddress() {
  const [what, name] = location.hash.slice(1).split("=");
  const row = scans.findIndex((scan) => [scan.name, encodeURIComponent(scan.name)].includes(name));
  if (what === "review" && row >= 0) return review.open(row);
  review.close();
  if (what !== "row" || row < 0) return;
  history.replaceState(null, "", location.pathname);
  table.reveal(row);
}
addEventListener("hashchange", followAddress);
followAddress();
