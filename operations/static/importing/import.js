// Sends the form without leaving the page, so that the file is chosen once for all the steps.
"use strict";

const form = document.getElementById("importing");
const steps = document.getElementById("steps");
const progress = document.getElementById("progress");

async function send(button) {
  const body = new FormData(form);
  body.set(button, "1");
  const focused = document.activeElement.id;
  // Until the answer comes, nothing can be chosen that it would not show.
  form.inert = form.ariaBusy = true;
  progress.className = "";
  progress.textContent = button === "import" ? "Importing..." : "Reading the file...";
  try {
    const answer = await fetch(location.pathname, { method: "POST", body, redirect: "manual" });
    if (answer.type === "opaqueredirect") {
      location.assign(location.pathname); // To the import's messages, or to the login page.
      return;
    }
    if (!answer.ok) throw new Error(answer.status === 413 ? "The file is too large." : `Error ${answer.status}.`);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    steps.replaceChildren(...page.getElementById("steps").childNodes);
    progress.textContent = "";
  } catch (error) {
    const cause = error instanceof TypeError ? "The file has changed, or the server cannot be reached." : error.message;
    const outcome = button === "import" ? " It may have been imported; importing it again is safe." : "";
    progress.className = "errornote";
    progress.textContent = `${cause} Choose the file again.${outcome}`;
    form.elements.file.value = "";
    document.getElementById("result")?.remove();
  }
  form.inert = form.ariaBusy = false;
  document.getElementById(focused)?.focus();
  steps.querySelector(".errornote, #result")?.scrollIntoView({ block: "nearest" });
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  send(event.submitter?.name ?? "preview");
});

form.addEventListener("change", (event) => {
  document.getElementById("result")?.remove(); // It showed other choices.
  if (steps.contains(event.target)) {
    event.target.closest("tr")?.classList.toggle("undecided", !event.target.value);
    steps.querySelector(".notice")?.remove();
  } else if (form.elements.file.files.length) {
    send("preview");
  }
});

// A browser reports no change when the same file is chosen again, as it is after correcting it.
form.elements.file.addEventListener("click", (event) => {
  event.target.value = "";
  document.getElementById("result")?.remove();
});
