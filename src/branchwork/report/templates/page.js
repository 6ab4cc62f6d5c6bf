// Sorting the table and stepping through a replay. Without this script the page still shows everything.

const byText = new Intl.Collator("en", { numeric: true }).compare;

// Each experiment is a <tbody>, so that its error moves with it. Blanks go last in either direction.
function sortBy(heading, sign = heading.ariaSort === "ascending" ? -1 : 1) {
  const table = heading.closest("table");
  const rows = [...table.tBodies].map((body) => {
    const cell = body.rows[0].cells[heading.cellIndex];
    return { body, text: cell.textContent, number: Number(cell.dataset.number) };
  });
  rows.sort(
    (a, b) =>
      !a.text - !b.text ||
      isNaN(a.number) - isNaN(b.number) ||
      sign * (isNaN(a.number) ? byText(a.text, b.text) : a.number - b.number),
  );
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  table.append(...rows.map((row) => row.body));
}

function animate(replay) {
  const slider = replay.querySelector("input");
  const frames = replay.querySelectorAll(".frame");
  const show = () => frames.forEach((frame, turn) => (frame.hidden = turn !== slider.valueAsNumber));
  slider.addEventListener("input", show);
  for (const button of replay.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      slider.stepUp(button.dataset.step);
      show();
    });
  }
  show();
}

function activate(part) {
  for (const heading of part.querySelectorAll(".sortable thead th")) {
    heading.addEventListener("click", () => sortBy(heading));
  }
  part.querySelectorAll(".replay").forEach(animate);
}

activate(document);
