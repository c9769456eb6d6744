// The reviewer's marks: those that `group` read from the folder, and later ones from this browser.
//
// A mark is reviews.py's: `scan`, `result`, `decision`, `note` and `time`. It belongs to one result
// of one scan, so it follows a folder that is moved, and lapses when the result changes.

const STORED = "mrseg mark ";
const keyOf = (scan, result) => `${STORED}${scan} ${result}`;

class Marks {
  constructor(study, changed) {
    Object.assign(this, { study, changed, storing: true, downloaded: 0 });
    this.filed = new Map(study.marks.map((mark) => [keyOf(mark.scan, mark.result), mark]));
    this.current = new Set(study.scans.map((scan) => keyOf(scan.name, scan.result)));
    this.latest = new Map(this.filed);
    this.withStorage(() => {
      for (const key of Object.keys(localStorage)) this.adopt(key, localStorage.getItem(key));
    });
    const decided = this.others.filter((mark) => mark.decision).sort((a, b) => a.time - b.time);
    this.earlier = new Map(decided.map((mark) => [mark.scan, mark]));
    addEventListener("storage", ({ key, newValue }) => this.adopt(key, newValue) && changed());
    addEventListener("beforeunload", (event) => {
      if (!this.storing && this.unfiled.some((mark) => mark.time > this.downloaded)) event.preventDefault();
    });
  }

  // Storage may be switched off or full. The marks then last while the page is open, and it says so.
  withStorage(work) {
    try {
      work();
    } catch {
      this.storing = false;
    }
  }

  // A browser may keep one store for all files, so another study's marks are passed over.
  adopt(key, text) {
    if (!key?.startsWith(STORED) || !text) return false;
    const mark = JSON.parse(text);
    const ours = this.current.has(key) || this.filed.has(key) || mark.page === location.pathname;
    if (!ours || mark.time <= this.latest.get(key)?.time) return false;
    this.latest.set(key, mark);
    return true;
  }

  // Those of results that are not in the table.
  get others() {
    return [...this.latest].filter(([key]) => !this.current.has(key)).map(([, mark]) => mark);
  }

  of({ name, result }) {
    return this.latest.get(keyOf(name, result)) ?? { scan: name, result, decision: "", note: "", time: 0 };
  }

  // The mark of an earlier result, until the present one has a decision.
  lapsed(scan) {
    return this.of(scan).decision ? undefined : this.earlier.get(scan.name);
  }

  set(scan, change) {
    const key = keyOf(scan.name, scan.result);
    const before = this.of(scan);
    // Later than the mark that it replaces, even one from a computer whose clock was ahead.
    const mark = { ...before, ...change, time: Math.max(Date.now(), before.time + 1), page: location.pathname };
    this.latest.set(key, mark);
    this.withStorage(() => localStorage.setItem(key, JSON.stringify(mark)));
    this.changed();
  }

  get unfiled() {
    return [...this.latest].filter(([key, mark]) => mark !== this.filed.get(key)).map(([, mark]) => mark);
  }

  // A row for every scan, then the marks of other results, so that replacing the file loses none.
  tsv() {
    const cell = (text) => {
      const safe = text.trim().replace(/\s+/g, " ").replace(/^[-+=@＝＠－＋']/, "'$&") || "n/a";
      return /[",;]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
    };
    const line = (mark, scan) => [
      ...[mark.scan, mark.decision, mark.note],
      ...(scan ? [scan.oddities.length ? "True" : "False", scan.oddities.join(" | ")] : ["", ""]),
      ...[mark.result, mark.time ? new Date(mark.time).toISOString() : ""],
    ];
    const scans = [...this.study.scans].sort((a, b) => collator.compare(a.name, b.name));
    const lines = [
      ["scan", "review", "review_note", "outlier", "outlier_reason", "result_id", "review_time"],
      ...scans.map((scan) => line(this.of(scan), scan)),
      ...this.others.map((mark) => line(mark)),
    ];
    return lines.map((cells) => `${cells.map(cell).join("\t")}\n`).join("");
  }

  download() {
    // Without the byte-order mark, Excel misreads accents.
    const file = new Blob(["\ufeff", this.tsv()], { type: "text/tab-separated-values" });
    html("a", { href: URL.createObjectURL(file), download: this.study.file }).click();
    this.downloaded = Date.now();
  }
}
