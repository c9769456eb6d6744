// The review: one scan at a time, with its own report in a frame (see scan.js).
//
// Pictures for a whole study would be too large for one page. The address holds the scan,
// as #review=NAME, so that a reload returns to it and Back leaves the review.

class Review {
  constructor(study, marks, table, closed) {
    Object.assign(this, { study, marks, table, closed, dialog: one("#review"), frames: new Map() });
    this.panel = one("aside", this.dialog);
    this.note = one("textarea", this.dialog);
    this.note.oninput = () => marks.set(this.scan, { note: this.note.value });
    for (const button of all("[data-key]", this.dialog)) button.onclick = () => this.press(button.dataset.key);
    this.dialog.onclose = () => this.dialog.open || this.close();
    addEventListener("keydown", (event) => {
      if (!this.dialog.open || event.isComposing) return;
      if (event.target === this.note && ["Enter", "Escape"].includes(event.key)) this.panel.focus();
      else if (!this.press(pressed(event), event.repeat)) return;
      event.preventDefault();
    });
    addEventListener("message", ({ source, data }) => {
      const frame = [...this.frames.values()].find((each) => each.contentWindow === source);
      if (frame) this.hear(frame, data);
    });
    // An earlier release's report does not pass keys on, so it may not keep the focus.
    addEventListener("blur", () =>
      setTimeout(() => document.activeElement === this.frame && !this.frame.ready && this.panel.focus()),
    );
  }

  get scan() {
    return this.study.scans[this.row];
  }

  get frame() {
    return this.frames.get(this.row);
  }

  // `rows` are those to step through.
  start(rows, row) {
    view.reviewed = rows.map((each) => this.study.scans[each].name);
    history.pushState(null, "", "#review");
    this.open(row);
  }

  open(row) {
    const { scans } = this.study;
    const byName = new Map(scans.map((scan, index) => [scan.name, index]));
    this.rows = (view.reviewed ?? []).filter((name) => byName.has(name)).map((name) => byName.get(name));
    if (!this.rows.includes(row)) this.rows = [...scans.keys()];
    if (!this.dialog.open) this.dialog.showModal();
    this.done = [];
    this.say("");
    this.show(row);
  }

  close() {
    if (this.row === undefined) return;
    const { row } = this;
    this.row = undefined;
    this.dialog.close();
    this.keepFrames([]);
    if (location.hash.startsWith("#review")) history.replaceState(null, "", location.pathname);
    this.closed(row);
  }

  show(row) {
    this.row = row;
    const place = this.rows.indexOf(row);
    history.replaceState(null, "", `#review=${encodeURIComponent(this.scan.name)}`);
    one(".place", this.dialog).value = `${grouped(place + 1)} of ${grouped(this.rows.length)}`;
    one("h2", this.dialog).replaceChildren(...nameOf(this.scan));
    this.panel.focus();
    // The neighbours load unseen, so that a step shows its pictures at once.
    this.keepFrames([row, this.rows[place + 1], this.rows[place - 1]]);
    one(".frames p", this.dialog).hidden = Boolean(this.frame);
    this.arrange(this.frame);
    this.describe();
  }

  // Each scan opens with the switches and at the section that were last chosen.
  arrange(frame) {
    const buttons = all("[data-section]", this.dialog);
    const chosen = buttons.find(({ dataset }) => dataset.section === view.section) ?? buttons[0];
    for (const button of buttons) button.setAttribute("aria-pressed", button === chosen);
    this.tell(frame, { switches: view.switches ?? {}, section: chosen?.dataset.section });
  }

  keepFrames(rows) {
    for (const [row, frame] of this.frames) {
      if (rows.includes(row)) continue;
      frame.remove();
      this.frames.delete(row);
    }
    for (const row of rows) {
      const { report, name } = this.study.scans[row] ?? {};
      if (!report) continue;
      if (!this.frames.has(row)) {
        this.frames.set(row, html("iframe", { name: "review", title: name, src: `${report}#outlines` }));
        one(".frames", this.dialog).append(this.frames.get(row));
      }
      this.frames.get(row).classList.toggle("shown", row === this.row);
    }
  }

  describe() {
    if (!this.scan) return;
    const mark = this.marks.of(this.scan);
    const lapsed = this.marks.lapsed(this.scan);
    for (const button of all("[data-decision]", this.dialog)) {
      button.setAttribute("aria-pressed", button.dataset.decision === mark.decision);
    }
    if (this.note.value !== mark.note) this.note.value = mark.note;
    const notices = (tone, texts) => texts.map((text) => html("p", { class: `notice ${tone}` }, text));
    // Only what the table shows, so that a reviewer can be blind to the diagnosis.
    const facts = this.table.shownColumns
      .filter(({ group }) => group)
      .map(({ name, texts }) => html("tr", {}, html("td", {}, name), html("td", {}, texts[this.row])));
    one(".about", this.dialog).replaceChildren(
      ...notices("plain", lapsed ? [`The result has changed since it was marked: ${wordsOf(lapsed)}`] : []),
      ...notices("doubtful", this.scan.warnings),
      ...notices("outlying", this.scan.oddities),
      html("table", {}, ...facts),
    );
  }

  step(by) {
    const row = this.rows[this.rows.indexOf(this.row) + by];
    if (row !== undefined) this.show(row);
    return row !== undefined;
  }

  decide(decision) {
    const { name } = this.scan;
    this.done.push([this.row, this.marks.of(this.scan).decision]);
    this.marks.set(this.scan, { decision });
    const end = decision && !this.step(1) ? " That was the last scan: download your marks." : "";
    this.say(`${name}: ${decision || "cleared"}.${end}`);
  }

  // As after a note that was typed without N, whose letters marked scans.
  undo() {
    if (!this.done.length) return;
    const [row, decision] = this.done.pop();
    this.show(row);
    this.marks.set(this.scan, { decision });
    this.say("Undone.");
  }

  say(text) {
    one(".last", this.dialog).textContent = text;
  }

  // Returns whether the key means anything here.
  press(key, repeat = false) {
    const actions = {
      arrowleft: () => this.step(-1),
      arrowright: () => this.step(1),
      arrowup: () => this.tell(this.frame, { scroll: -1 }),
      arrowdown: () => this.tell(this.frame, { scroll: 1 }),
      n: () => this.note.focus(),
      c: () => this.decide(""),
      backspace: () => this.undo(),
      f: () => this.tell(this.frame, { key }),
      h: () => this.tell(this.frame, { key }),
      z: () => {
        this.frame?.focus();
        this.tell(this.frame, { key });
      },
      escape: () => this.close(),
    };
    // A key that is held down must not mark scans that nobody has seen.
    for (const { dataset } of all("[data-decision]", this.dialog)) {
      actions[dataset.key] = () => repeat || this.decide(dataset.decision);
    }
    for (const { dataset } of all("[data-section]", this.dialog)) {
      actions[dataset.key] = () => {
        view.section = dataset.section;
        this.arrange(this.frame);
      };
    }
    actions[key]?.();
    return key in actions;
  }

  tell(frame, message) {
    if (frame?.ready) frame.contentWindow.postMessage(message, "*");
  }

  hear(frame, { ready, switches, key, repeat }) {
    if (ready) {
      frame.ready = true;
      this.arrange(frame);
    }
    if (switches) view.switches = { ...view.switches, ...switches };
    if (key && frame === this.frame && document.activeElement !== this.note) this.press(key, repeat);
  }
}

const nameOf = ({ name, report }) => [report ? html("a", { href: report }, name) : name];
const wordsOf = ({ decision, note }) => [decision, note].filter(Boolean).join(": ");
