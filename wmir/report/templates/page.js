"use strict";

function sortTable(heading) {
  const body = heading.closest("table").tBodies[0];
  const numeric = heading.classList.contains("number");
  const before = heading.getAttribute("aria-sort");
  const ascending = before ? before === "descending" : !numeric;
  for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");

  const getSortKey = (row) => {
    const cell = row.cells[heading.cellIndex];
    return numeric ? cell.dataset.value : cell.textContent;
  };
  const compareValues = numeric ? (a, b) => a - b : new Intl.Collator(undefined, { numeric: true }).compare;
  // A cell without a value goes last in both directions.
  const compareKeys = (a, b) => (a === "") - (b === "") || (ascending ? compareValues(a, b) : compareValues(b, a));
  for (const row of [...body.rows].sort((a, b) => compareKeys(getSortKey(a), getSortKey(b)))) body.append(row);
}

function quoteForShell(word) {
  return /^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

function filterGallery(gallery) {
  const selects = [...gallery.querySelectorAll("select")];
  const matchesFilters = (values) =>
    selects.every(({ name, value }, index) =>
      name === "outcome" && value === "miss" ? values[index] !== "match" : !value || values[index] === value,
    );
  let visibleCount = 0;
  for (const card of gallery.querySelectorAll("figure")) {
    card.hidden = !matchesFilters(selects.map(({ name }) => card.dataset[name]));
    visibleCount += !card.hidden;
  }
  const matchingCounts = JSON.parse(gallery.dataset.counts).filter(matchesFilters);
  const rowCount = matchingCounts.reduce((sum, entry) => sum + entry.at(-1), 0);
  const formatNumber = (count) => count.toLocaleString("en");
  const status = gallery.querySelector(".status");
  const noun = rowCount === 1 ? "row" : "rows";
  status.textContent = `Showing ${formatNumber(visibleCount)} of ${formatNumber(rowCount)} ${noun}.`;
  if (visibleCount < rowCount) {
    const flags = selects.flatMap(({ name, value }) => (value ? [`--${name}`, value] : []));
    const command = document.createElement("code");
    command.textContent = [...JSON.parse(gallery.dataset.command), ...flags].map(quoteForShell).join(" ");
    const reason = "to keep the page small, so the images do not show how common each case is";
    const omittedCount = rowCount - visibleCount;
    status.append(` The other ${formatNumber(omittedCount)} are left out ${reason}. This writes them all: `, command);
  }
}

for (const heading of document.querySelectorAll("th")) heading.addEventListener("click", () => sortTable(heading));
for (const gallery of document.querySelectorAll(".gallery")) {
  gallery.addEventListener("change", () => filterGallery(gallery));
  filterGallery(gallery);
}
