"use strict";

const NARROW_PX = 640;

// In a table that does not fit, each row becomes a block, whose cells need their column's heading.
for (const table of document.querySelectorAll("#result_list, table.rows")) {
  const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent.trim());
  for (const row of table.tBodies[0].rows) {
    [...row.cells].forEach((cell, at) => (cell.dataset.heading = headings[at]));
  }
  const fit = () => {
    const room = table.parentNode.clientWidth;
    table.classList.remove("as-blocks");
    table.classList.toggle("as-blocks", room < NARROW_PX || table.offsetWidth > room);
  };
  fit();
  addEventListener("resize", fit);
}

// On a phone the filters stand above the list, so only those in use stay open.
if (innerWidth < NARROW_PX) {
  addEventListener("load", () => {
    for (const filter of document.querySelectorAll("#changelist-filter details")) {
      filter.open = !filter.querySelector("li:first-child.selected");
    }
  });
}

// An action leaves the page, which would lose what has been typed into the row's form.
document.querySelector(".row-actions")?.addEventListener("submit", (event) => {
  const form = document.querySelector("#content-main > form:not(.row-actions)");
  if (form.querySelector(".errornote") || [...form.querySelectorAll("input, textarea, option")].some(isEdited)) {
    event.preventDefault();
    document.getElementById("unsaved").hidden = false;
  }
});

function isEdited(control) {
  if (control.matches("option")) return control.defaultSelected && !control.selected;
  return control.type === "checkbox" ? control.checked !== control.defaultChecked : control.value !== control.defaultValue;
}
