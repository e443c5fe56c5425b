// Table sorting, CSV export and narrow-screen layout. A cell with `data-value` is numeric.
const collator = new Intl.Collator("en", { numeric: true });

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const cells = [...body.rows].map((row) => row.cells[heading.cellIndex]);
  // The first click puts the most exposed first: high scores, and low p-values.
  const initialSign = heading.matches(".number") && !/p-value/.test(heading.textContent) ? -1 : 1;
  const sign = heading.dataset.sign ? -heading.dataset.sign : initialSign;
  const isBlank = (cell) => cell.textContent === "";
  const compareCells = (a, b) =>
    a.dataset.value - b.dataset.value || collator.compare(a.textContent, b.textContent);
  cells.sort((a, b) => (isBlank(a) || isBlank(b) ? isBlank(a) - isBlank(b) : sign * compareCells(a, b)));
  body.append(...cells.map((cell) => cell.parentNode));
  for (const other of heading.parentNode.cells) {
    other.ariaSort = null;
    delete other.dataset.sign;
  }
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  heading.dataset.sign = sign;
}

function downloadCsv(table) {
  // Escape a leading formula character, which a spreadsheet would evaluate.
  const formatCell = (cell) => cell.dataset.value ?? cell.textContent.trim().replace(/^[=+\-@']/, "'$&");
  const formatRow = (row) => [...row.cells].map((cell) => `"${formatCell(cell).replaceAll('"', '""')}"`);
  const file = new Blob(["\ufeff", [...table.rows].map(formatRow).join("\r\n")], { type: "text/csv" });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(file);
  link.download = `${table.closest("section").id}.csv`;
  link.click();
}

// Render each row of an overflowing table as a block, so that no column is hidden.
function stackWideTables() {
  for (const container of document.querySelectorAll(".scroll")) {
    container.classList.remove("stacked");
    if (container.scrollWidth <= container.clientWidth) continue;
    container.classList.add("stacked");
    const names = [...container.querySelectorAll("thead th")].map((heading) => heading.textContent);
    for (const cell of container.querySelectorAll("td")) cell.dataset.name = names[cell.cellIndex];
  }
}

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => sortBy(button.parentNode));
}
for (const button of document.querySelectorAll(".download")) {
  button.addEventListener("click", () => downloadCsv(button.parentNode.querySelector("table")));
}
for (const event of ["resize", "toggle", "change"]) addEventListener(event, stackWideTables, true);
stackWideTables();
