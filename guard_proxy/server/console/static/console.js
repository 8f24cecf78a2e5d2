// Every page works without this. It adds local times, labels with no reload, and searches that go on by themselves.
"use strict";

const TIME = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DAY = { month: "short", day: "numeric" };
const FORMATS = { time: TIME, day: DAY, full: { ...DAY, ...TIME, second: "2-digit" } };
const PAGE_ROWS = 50;

function localise() {
  for (const time of document.querySelectorAll("time[data-style]")) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, FORMATS[time.dataset.style]);
    time.title = time.dateTime;
    delete time.dataset.style;
  }
}

async function fetchPage(url, options) {
  const response = await fetch(url, options);
  if (!response.ok) throw new Error(`status ${response.status}`);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

async function label(form, button) {
  const body = new URLSearchParams({ verdict: button.value });
  const totals = document.getElementById("totals");
  if (totals) body.set("next", location.pathname);
  const page = await fetchPage(form.action, { method: "POST", body });
  totals?.replaceWith(page.getElementById("totals"));
  const given = button.value;
  for (const each of form.querySelectorAll("button")) {
    const pressed = each.className === given;
    each.setAttribute("aria-pressed", pressed);
    each.value = pressed ? "clear" : each.className;
    each.title = pressed ? "Take this label back" : `Label as ${each.className}`;
  }
  document.getElementById("announcer").textContent = given === "clear" ? "Label taken back" : `Labelled ${given}`;
}

async function searchOn() {
  const rows = document.querySelector("#found tbody");
  for (let link; (link = document.querySelector("[data-continue]")) && rows.children.length < PAGE_ROWS; ) {
    const words = link.textContent;
    link.textContent = "Searching…";
    const page = await fetchPage(link.href).finally(() => (link.textContent = words));
    rows.append(...page.querySelectorAll("#found tbody tr"));
    document.getElementById("more").replaceWith(page.getElementById("more"));
    localise();
  }
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter: button } = event;
  if (!("swap" in form.dataset)) return;
  event.preventDefault();
  label(form, button).catch(() => {
    // Sent the plain way, it shows the server's own words for what is wrong.
    delete form.dataset.swap;
    form.requestSubmit(button);
  });
});

document.addEventListener("change", (event) => {
  if (event.target.matches(".filters select")) event.target.form.requestSubmit();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.closest("#compose")?.requestSubmit();
});

localise();
for (const text of document.querySelectorAll(".text")) {
  const mark = text.querySelector("mark");
  if (mark) text.scrollTop = mark.offsetTop - text.clientHeight / 3;
}
searchOn();
