const body = document.querySelector("tbody");
const rows = [...body.rows];
const heads = [...document.querySelectorAll("th")];
const search = document.querySelector("input");
const collator = new Intl.Collator(undefined, { numeric: true });
const texts = rows.map((row) =>
  [...row.cells].slice(0, 3).map((cell) => cell.textContent).join(" ").toLowerCase());

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  rows.forEach((row, i) => { row.hidden = !words.every((word) => texts[i].includes(word)); });
  const shown = rows.filter((row) => !row.hidden).length;
  document.querySelector("output").textContent = `${shown} of ${rows.length}`;
}

// Numbers sort downwards first, text upwards, and empty cells always come last.
function sort(head, column) {
  const isNumeric = head.classList.contains("number");
  const isAscending = head.ariaSort ? head.ariaSort === "descending" : !isNumeric;
  heads.forEach((other) => other.removeAttribute("aria-sort"));
  head.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
  const key = (row) => (isNumeric ? row.cells[column].dataset.key : row.cells[column].textContent);
  const compare = isNumeric ? (a, b) => a - b || 0 : collator.compare;
  const sorted = rows.map((row) => [key(row), row]).sort(([a], [b]) =>
    (a === "") - (b === "") || (isAscending ? compare(a, b) : compare(b, a)));
  body.replaceChildren();
  sorted.forEach(([, row]) => body.append(row));
}

heads.forEach((head, column) =>
  head.querySelector("button")?.addEventListener("click", () => sort(head, column)));
search.addEventListener("input", filter);
filter();
