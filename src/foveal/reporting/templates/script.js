"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);

/** Shows the first few wanted plates of a grid, until its button asks for all. Returns how many are wanted. */
function lay(grid, isWanted = () => true) {
  const wanted = [...grid.children].filter(isWanted);
  const shown = wanted.slice(0, Number(grid.dataset.first));
  for (const plate of grid.children) plate.hidden = !shown.includes(plate);
  const more = grid.nextElementSibling;
  more.hidden = shown.length === wanted.length;
  more.textContent = `Show all ${wanted.length}`;
  more.onclick = () => {
    grid.dataset.first = Infinity;
    lay(grid, isWanted);
  };
  return wanted.length;
}

function filterGallery() {
  const [ofClass, ofKind] = [byId("class-filter").value, byId("error-filter").value];
  const fits = (cells) =>
    cells.split(" ").some((cell) => {
      const [index, kind] = cell.split(":");
      return [index, ""].includes(ofClass) && [kind, ""].includes(ofKind);
    });
  const grid = document.querySelector("#gallery .plates");
  const count = lay(grid, (plate) => fits(plate.dataset.faults));
  byId("shown").textContent = `${count} of ${grid.children.length} images`;
  for (const shape of all(".shapes > g", grid)) {
    const isLabel = !shape.classList.contains("prediction");
    shape.classList.toggle("off", !byId(isLabel ? "show-labels" : "show-predictions").checked);
    shape.classList.toggle("aside", !fits(shape.dataset.fault ?? ":"));
  }
}

function sortBy(header) {
  const body = header.closest("table").tBodies[0];
  const rising = header.getAttribute("aria-sort") !== "ascending";
  const text = (row) => row.cells[header.cellIndex].textContent;
  const number = (row) => Number(text(row).replaceAll(",", ""));
  const before = (a, b) => number(a) - number(b) || text(a).localeCompare(text(b), "en", { numeric: true });
  body.append(...[...body.rows].sort((a, b) => (rising ? before(a, b) : before(b, a))));
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", rising ? "ascending" : "descending");
}

const dialog = document.querySelector("dialog");
dialog.onclick = () => dialog.close();
for (const picture of all(".picture")) {
  picture.onclick = () => {
    const copy = picture.closest(".plate").cloneNode(true);
    copy.querySelector(".picture").tabIndex = -1;
    dialog.lastElementChild.replaceChildren(copy);
    dialog.showModal();
  };
}
for (const grid of all(".close-ups")) lay(grid);
for (const header of all(".sortable thead th")) header.onclick = () => sortBy(header);
for (const controls of all(".controls")) {
  controls.onchange = filterGallery;
  filterGallery();
}
