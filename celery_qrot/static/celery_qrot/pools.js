"use strict";

const REFRESH_MS = 5000;

async function refresh() {
  // Not under the pointer, where it would take away the values being read.
  const reading = matchMedia("(hover: hover)").matches && document.querySelector(".qrot-columns:hover");
  if (!document.hidden && !reading) {
    const response = await fetch(location.href).catch(() => null);
    const page = new DOMParser().parseFromString(response?.ok ? await response.text() : "", "text/html");
    for (const old of document.querySelectorAll("[data-live]")) {
      const fresh = page.getElementById(old.id);
      if (fresh) old.replaceWith(fresh);
      else old.classList.add("qrot-outdated");
    }
  }
  setTimeout(refresh, REFRESH_MS);
}

setTimeout(refresh, REFRESH_MS);

document.addEventListener("pointerover", ({ target }) => {
  if (target.matches(".qrot-columns rect")) {
    document.querySelector(".qrot-readout").textContent = target.textContent;
  }
});
