// A long table that sorts and filters, shows a page of rows at a time, and prints whole.
//
// A column is one of columns.py's: `name`, `group`, `texts`, and `numbers` if it holds numbers.
// It may also have `cell(row)`, for contents other than its text, and `ranks` to sort by instead.
// A row is an index into those arrays. The first column names the rows.

const PAGE_ROWS = 100;
const PRINTED_LETTERS = 100; // across a sheet
const UNBROKEN_LETTERS = 18; // a longer heading may wrap on paper
const collator = new Intl.Collator("en", { numeric: true });

class LongTable {
  constructor(section, columns, rowClass = () => "") {
    Object.assign(this, { section, columns, rowClass, box: one(".long", section) });
    this.search = one("[type=search]", section);
    remember(this.search, () => this.turnTo(0));
    for (const box of all("[data-group]", section)) remember(box, () => this.draw());
    for (const button of all("[data-turn]", section)) {
      button.onclick = () => this.turnTo(view.page + Number(button.dataset.turn));
    }
    addEventListener("beforeprint", () => this.drawPrinted());
    addEventListener("afterprint", () => {
      one(".printed", section).replaceChildren();
      this.draw();
    });
    this.draw();
    this.box.scrollTo(...(view.scroll ?? [0, 0]));
    this.box.onscroll = () => (view.scroll = [this.box.scrollLeft, this.box.scrollTop]);
  }

  get shownColumns() {
    const off = all("[data-group]:not(:checked)", this.section).map((box) => box.name);
    return this.columns.filter((column) => !off.includes(column.group));
  }

  // Every word must match. Digits alone match only names, and no word matches inside a measure.
  matching() {
    const words = this.search.value.toLowerCase().match(/[^\s:]+(:\s*\S+)?/g) ?? [];
    const worded = this.columns.filter((column) => !column.numbers && column.group !== "processing");
    const tests = words.map((word) => {
      const [name, value] = word.split(/:\s*(.*)/);
      const named = value && this.columns.find((each) => each.name.toLowerCase().replaceAll(" ", "_") === name);
      if (named) return (row) => (named.values ?? named.texts)[row].toLowerCase() === value;
      const searched = /\p{L}/u.test(word) ? worded : this.columns.slice(0, 1);
      return (row) => searched.some((column) => column.texts[row].toLowerCase().includes(word));
    });
    return [...this.columns[0].texts.keys()].filter((row) => tests.every((test) => test(row)));
  }

  // Cells with no value go last, whichever way the rest run.
  sorted(rows) {
    const [name, sign] = view.sort ?? [];
    const column = this.columns.find((each) => each.name === name);
    if (!column) return rows;
    const { texts, numbers = column.ranks } = column;
    const lacks = (row) => (numbers ? numbers[row] === null : texts[row] === "n/a");
    const compare = (a, b) => (numbers ? numbers[a] - numbers[b] : collator.compare(texts[a], texts[b]));
    return rows.sort((a, b) => lacks(a) - lacks(b) || sign * compare(a, b));
  }

  // Up, then down, then back to the first order.
  sortBy(name) {
    const sign = view.sort?.[0] === name ? view.sort[1] : 0;
    view.sort = sign < 0 ? null : [name, sign ? -1 : 1];
    this.turnTo(0);
    all("th button", this.box).find((button) => button.textContent === name).focus();
  }

  turnTo(page) {
    view.page = page;
    this.draw();
    this.box.scrollTop = 0;
  }

  // Shows a row, though it may be on another page or hidden by the filter.
  reveal(row) {
    if (!this.rows.includes(row)) view[this.search.name] = this.search.value = "";
    const place = this.sorted(this.matching()).indexOf(row);
    this.turnTo(Math.floor(place / PAGE_ROWS));
    const line = one("tbody", this.box).rows[place % PAGE_ROWS];
    line.classList.add("found");
    line.scrollIntoView({ block: "center" });
    one("a, button", line)?.focus({ preventScroll: true });
  }

  draw() {
    this.rows = this.sorted(this.matching());
    const last = Math.max(Math.ceil(this.rows.length / PAGE_ROWS) - 1, 0);
    view.page = Math.min(view.page ?? 0, last);
    const first = view.page * PAGE_ROWS;
    const rows = this.rows.slice(first, first + PAGE_ROWS);
    const heading = ({ name }) => Object.assign(html("button", {}, name), { onclick: () => this.sortBy(name) });
    this.box.replaceChildren(this.table(this.shownColumns, rows, heading));
    this.count(last ? `; showing ${grouped(first + 1)} to ${grouped(first + rows.length)}` : "");
    const [previous, next] = all("[data-turn]", this.section);
    previous.hidden = next.hidden = !last;
    [previous.disabled, next.disabled] = [view.page === 0, view.page === last];
  }

  count(showing) {
    const output = one("output", this.section);
    const total = this.columns[0].texts.length;
    output.value = `${grouped(this.rows.length)} of ${grouped(total)} ${output.dataset.noun}${showing}`;
  }

  // Paper does not scroll, so the columns go in several tables, each with the rows' names.
  drawPrinted() {
    const letters = ({ name, texts }) =>
      3 + Math.min(texts.reduce((most, text) => Math.max(most, text.length), Math.min(name.length, UNBROKEN_LETTERS)), 24);
    const [names, ...others] = this.shownColumns.filter((column) => !column.unprinted);
    const bands = [];
    let room = 0;
    for (const column of others) {
      if (room < letters(column)) {
        bands.push([names]);
        room = PRINTED_LETTERS - letters(names);
      }
      bands.at(-1).push(column);
      room -= letters(column);
    }
    const plain = ({ cell, ...column }) => column;
    const heading = ({ name }) => html("span", { class: name.length <= UNBROKEN_LETTERS ? "whole" : "" }, name);
    const tables = bands.map((band) => this.table(band.map(plain), this.rows, heading));
    one(".printed", this.section).replaceChildren(...tables);
    this.count("");
  }

  table(columns, rows, heading) {
    const [sortedBy, sign] = view.sort ?? [];
    const headings = columns.map((column) => {
      const order = column.name === sortedBy ? { "aria-sort": sign > 0 ? "ascending" : "descending" } : {};
      return html("th", { class: column.numbers ? "number" : "", ...order }, heading(column));
    });
    const cell = (column, row) => {
      const text = column.texts[row];
      const kind = column !== columns[0] && text.length > 30 ? "words" : column.numbers ? "number" : "";
      return html("td", { class: kind }, ...(column.cell?.(row) ?? [text]));
    };
    const body = html("tbody", {});
    for (const row of rows) {
      body.append(html("tr", { class: this.rowClass(row) }, ...columns.map((column) => cell(column, row))));
    }
    return html("table", {}, html("thead", {}, html("tr", {}, ...headings)), body);
  }
}
