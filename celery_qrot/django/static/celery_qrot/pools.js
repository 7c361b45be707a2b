"use strict";

const REFRESH_MS = 5000;
const TIMEOUT_MS = 8000;

// Changes only what differs, so that focus, selected text and the value being read stay.
function update(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-kept")) return;
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  after.forEach((child, index) => (before[index] ? update(before[index], child) : old.append(child)));
  before.slice(after.length).forEach((child) => child.remove());
}

let refreshedAt = new Date();

async function refresh() {
  const live = document.querySelectorAll("[data-live]");
  let problem = "";
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.redirected) problem = "You are signed out. Reload to sign in";
    else if (!response.ok || !page.getElementById(live[0].id)) problem = `The site answered with error ${response.status}`;
    else live.forEach((old) => update(old, page.getElementById(old.id) ?? old));
  } catch {
    problem = "The site is not answering";
  }
  if (!problem) refreshedAt = new Date();
  const notice = document.getElementById("qrot-offline");
  notice.hidden = !problem;
  notice.textContent = `${problem}. This page is from ${Math.round((new Date() - refreshedAt) / 1000)} s ago.`;
  document.querySelector(".qrot").classList.toggle("qrot-outdated", Boolean(problem));
}

async function refreshForEver() {
  if (!document.hidden) await refresh();
  setTimeout(refreshForEver, REFRESH_MS);
}

if (document.querySelector("[data-live]")) setTimeout(refreshForEver, REFRESH_MS);

// A finger's events all go to the element that it first touched, so look under the pointer.
function read(event) {
  const column = document.elementFromPoint(event.clientX, event.clientY);
  if (!column?.matches(".qrot-columns rect")) return null;
  const [text, link] = document.querySelector(".qrot-readout").children;
  const history = document.getElementById("qrot-history");
  text.textContent = column.dataset.values;
  link.hidden = !history;
  if (history) link.href = `${history.href}&to=${column.dataset.until}`;
  return history && link;
}

let pointer;
document.addEventListener("pointermove", read);
document.addEventListener("pointerdown", (event) => {
  pointer = event.pointerType;
  read(event);
});
document.addEventListener("click", (event) => {
  if (pointer === "mouse" && event.target.matches(".qrot-columns rect")) read(event)?.click();
});
