// A scan's report as part of a study: the link back, and its side of the review (see review.js).

// Only its place tells that it belongs to a study: sub-01/[ses-a/]anat/sub-01..._report.html.
const inStudy = location.pathname.match(/\/(sub-[^/]+)\/(ses-[^/]+\/)?anat\/(\1[^/]*)_report\.html$/);
if (inStudy) {
  const [, , session, scan] = inStudy;
  one("#study").href = `${"../".repeat(session ? 3 : 2)}group_report.html#row=${scan}`;
  one("#study").hidden = false;
}

if (parent !== window && window.name === "review") {
  // Files have no origin to name, and nothing that is sent is private.
  const tell = (message) => parent.postMessage(message, "*");
  const boxes = all(".switches input");
  document.documentElement.classList.add("reviewed");
  const heights = all("#outlines .slices").map((row) => row.offsetHeight / row.offsetWidth);
  one("#outlines").style.setProperty("--sheet", 1 / heights.reduce((sum, each) => sum + each));
  let section = null;
  const showSection = () => (section ? section.scrollIntoView() : scrollTo(0, 0));
  // The frame's address points at the slices for the sake of earlier releases' reports.
  addEventListener("load", showSection);

  addEventListener("keydown", (event) => {
    if (event.defaultPrevented || !pressed(event)) return;
    if (event.key === "n") event.preventDefault();
    tell({ key: pressed(event), repeat: event.repeat });
  });
  addEventListener("input", ({ target }) => tell({ switches: { [target.name]: target.checked } }));
  addEventListener("message", ({ source, data }) => {
    if (source !== parent) return;
    if (data.switches) {
      closeViewer();
      for (const box of boxes) box.checked = data.switches[box.name] ?? box.defaultChecked;
      all(".gallery").forEach(applySwitches);
      section = document.getElementById(data.section);
      showSection();
    }
    if (data.scroll) scrollBy(0, 0.6 * data.scroll * innerHeight);
    if (data.key) slicesKey(data.key);
  });
  tell({ ready: true });
}
