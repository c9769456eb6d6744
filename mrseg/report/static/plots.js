// Scatter plots of one of the table's columns against another. A dot is a scan.

const MOST_NAMED = 5;
const MOST_LABELS = 8;
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, ...children);

// An axis's ticks, and each row's place on it or null. A column of words has a strip for each.
function axisOf({ texts, numbers, ticks }, [from, to]) {
  const at = (part) => from + part * (to - from);
  if (numbers) {
    const [low, high] = [Number(ticks[0]), Number(ticks.at(-1))];
    const place = (number) => (number === null ? null : at((number - low) / (high - low)));
    return { ticks: ticks.map((text) => [place(Number(text)), text]), places: numbers.map(place) };
  }
  const words = [...new Set(texts)].filter((text) => text !== "n/a").sort(collator.compare);
  const strips = new Map(words.map((word, index) => [word, index + 0.5]));
  const every = Math.ceil(words.length / MOST_LABELS);
  const letters = Math.floor(48 / Math.min(words.length, MOST_LABELS));
  const short = (word) => (word.length > letters ? `${word.slice(0, 2)}…${word.slice(3 - letters)}` : word);
  const spread = (row) => (((row * 0.618) % 1) - 0.5) / 2; // so that equal values do not hide each other
  return {
    ticks: words.filter((_, n) => n % every === 0).map((word) => [at(strips.get(word) / words.length), short(word)]),
    places: texts.map((text, row) => (strips.has(text) ? at((strips.get(text) + spread(row)) / words.length) : null)),
  };
}

const isBound = (column, row) => column.numbers?.[row] != null && /^[<>≤≥]|\+$/.test(column.texts[row]);

// What became of the scans that have no plain value in a column.
function caveats(column, axis, scans) {
  const rows = [...scans.keys()];
  const absent = rows.filter((row) => axis.places[row] === null);
  const lists = {
    [`Not plotted, with no ${column.name}`]: absent.filter((row) => column.texts[row] === "n/a"),
    [`Not plotted, since ${column.name} is no clear number`]: absent.filter((row) => column.texts[row] !== "n/a"),
    [`Hollow, since ${column.name} is only a limit`]: rows.filter((row) => isBound(column, row)),
  };
  return Object.entries(lists)
    .filter(([, own]) => own.length)
    .map(([why, own]) => {
      const named = own.slice(0, MOST_NAMED).map((row) => `${scans[row].name} (${column.texts[row]})`);
      const more = own.length > MOST_NAMED ? ` and ${grouped(own.length - MOST_NAMED)} more` : "";
      return html("div", {}, `${why}: ${named.join(", ")}${more}.`);
    });
}

function scatter({ scans, area }, up, across, clicked) {
  const [[left, right], [bottom, top]] = area;
  const [x, y] = [axisOf(across, area[0]), axisOf(up, area[1])];
  const title = `${up.name} against ${across.name}`;
  const dots = svg("g", {});
  // The worst are drawn last, on top.
  for (const row of [...scans.keys()].reverse()) {
    if (x.places[row] === null || y.places[row] === null) continue;
    const kind = `${scans[row].state}${isBound(across, row) || isBound(up, row) ? " bound" : ""}`;
    const r = scans.length < 200 ? 3.5 : 2.2;
    dots.append(svg("circle", { cx: x.places[row], cy: y.places[row], r, class: kind, "data-row": row }));
  }
  dots.onclick = ({ target }) => clicked(Number(target.dataset.row));
  dots.onpointerover = ({ target }) => {
    const { row } = target.dataset;
    target.replaceChildren(svg("title", {}, `${scans[row].name}: ${up.texts[row]} against ${across.texts[row]}`));
  };
  const picture = svg(
    "svg",
    { viewBox: "0 0 400 250", role: "img", "aria-label": title },
    svg("text", { x: (left + right) / 2, y: 245 }, across.name),
    svg("text", { transform: `translate(12 ${(bottom + top) / 2}) rotate(-90)` }, up.name),
    ...x.ticks.map(([at, text]) => svg("text", { x: at, y: bottom + 17 }, text)),
    ...y.ticks.map(([at, text]) => svg("text", { class: "up", x: left - 6, y: at + 4 }, text)),
    ...x.ticks.map(([at]) => svg("path", { class: "grid", d: `M${at} ${bottom}v4` })),
    ...y.ticks.map(([at]) => svg("path", { class: "grid", d: `M${left} ${at}H${right}` })),
    dots,
  );
  const notes = [...caveats(across, x, scans), ...(up === across ? [] : caveats(up, y, scans))];
  return html("figure", { class: "chart" }, html("h3", {}, title), picture, html("figcaption", {}, ...notes));
}
