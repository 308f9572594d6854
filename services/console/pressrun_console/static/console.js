// Conveniences. Every page works without them.
"use strict";

const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 3000;

// While work is under way, fetch its page again and update its regions.
async function follow(address) {
  for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(pause * 1.1, LONGEST_PAUSE_MS)) {
    await new Promise((resume) => setTimeout(resume, pause));
    if (document.hidden) continue;
    const fresh = await fetched(address);
    if (!fresh) continue;
    if (!fresh.body.dataset.live && !hasEdits()) return location.reload();
    // It may be another page than this one.
    for (const next of fresh.querySelectorAll("[name=next]")) {
      next.value = location.pathname + location.search;
    }
    for (const region of fresh.querySelectorAll("[data-region]")) {
      update(document.getElementById(region.id), region);
    }
    if (!fresh.body.dataset.live) return;
  }
}

// Null while the console or a service is away.
async function fetched(address) {
  try {
    const reply = await fetch(address);
    if (reply.status >= 500) return null;
    return new DOMParser().parseFromString(await reply.text(), "text/html");
  } catch {
    return null;
  }
}

// Touches only what differs, so that a button keeps its focus and a box its tick.
function update(old, fresh) {
  if (!old || old.isEqualNode(fresh)) return;
  const alike = old.cloneNode().isEqualNode(fresh.cloneNode());
  if (!alike || old.childNodes.length !== fresh.childNodes.length) return old.replaceWith(fresh);
  const children = [...fresh.childNodes];
  [...old.childNodes].forEach((child, index) => update(child, children[index]));
}

// Whether a reload would lose something that was typed or ticked.
function hasEdits() {
  return document.querySelector("[data-edited], input:checked") !== null;
}

document.addEventListener("input", (event) => {
  if (event.target.type !== "checkbox") event.target.dataset.edited = "";
});

for (const button of document.querySelectorAll("[data-select-all]")) {
  button.hidden = false;
  button.addEventListener("click", () => {
    const boxes = [...button.form.querySelectorAll("[type=checkbox]")];
    const all = boxes.every((box) => box.checked);
    for (const box of boxes) box.checked = !all;
  });
}

if (document.body.dataset.live) follow(document.body.dataset.live);
