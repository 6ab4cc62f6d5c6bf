
// Keeping the page up to date. Only the parts that changed are replaced, and each keeps what its reader did to it.

const PAUSE_MS = 2000;
const partsOf = (page) => [...page.querySelectorAll("header, main > section, footer")];
const sources = new Map(partsOf(document).map((part) => [part.id, part.outerHTML]));
const atEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 8;
let version = null;

function replace(old, part) {
  const keyed = (within, selector) => {
    const seen = new Map();
    return [...within.querySelectorAll(selector)].map((element) => {
      const id = element.closest("[id]").id;
      seen.set(id, (seen.get(id) ?? 0) + 1);
      return [`${id} ${seen.get(id)}`, element];
    });
  };
  const controls = "details, input, pre, dl, .scroller";
  const states = new Map(
    keyed(old, controls).map(([key, each]) => {
      const { open, checked, value, scrollLeft, scrollTop } = each;
      return [key, { open, checked, value, scrollLeft, scrollTop, following: each.matches(".log") && atEnd(each) }];
    }),
  );
  const sorted = old.querySelector(".sortable [aria-sort]");
  old.replaceWith(part);
  activate(part);
  const heading = sorted && [...part.querySelectorAll(".sortable thead th")].find((each) => each.textContent === sorted.textContent);
  if (heading) sortBy(heading, sorted.ariaSort === "ascending" ? 1 : -1);
  for (const [key, each] of keyed(part, controls)) {
    const state = states.get(key) ?? { following: each.matches(".log") };
    if (each.matches("details") && "open" in state) each.open = state.open;
    if (each.type === "checkbox") each.checked = state.checked;
    if (each.type === "range" && state.value) {
      each.value = state.value;
      each.dispatchEvent(new Event("input"));
    }
    if (state.following) each.scrollTop = each.scrollHeight;
    else if (state.scrollTop || state.scrollLeft) each.scrollTo(state.scrollLeft, state.scrollTop);
  }
}

function update(page) {
  const parts = partsOf(page);
  const selection = getSelection();
  for (const old of partsOf(document)) if (!parts.some((part) => part.id === old.id)) old.remove();
  let previous = null;
  for (const part of parts) {
    let old = document.getElementById(part.id);
    if (!old) {
      old = document.createElement("section");
      if (previous.matches("section")) previous.after(old);
      else document.querySelector("main").prepend(old);
      sources.delete(part.id);
    }
    previous = old;
    if (sources.get(part.id) === part.outerHTML) continue;
    if (!selection.isCollapsed && old.contains(selection.anchorNode)) {
      version = null; // so that it is fetched again
      continue;
    }
    sources.set(part.id, part.outerHTML);
    replace(old, (previous = part));
  }
  document.title = page.title;
  document.body.className = page.body.className;
}

async function refresh() {
  const start = performance.now();
  if (!document.hidden) {
    // A password in the page's own address may not be passed to fetch.
    const address = location.origin + location.pathname + location.search;
    const headers = version ? { "If-None-Match": version } : {};
    const response = await fetch(address, { headers }).catch(() => null);
    const text = response?.status === 200 || response?.status === 404 ? await response.text().catch(() => null) : null;
    if (text) {
      version = response.headers.get("ETag");
      update(new DOMParser().parseFromString(text, "text/html"));
    }
    document.documentElement.classList.toggle("offline", !text && (!response || response.status >= 401));
  }
  // A slow page is asked for less often, so that watching takes little from the experiments.
  setTimeout(refresh, Math.max(PAUSE_MS, 8 * (performance.now() - start)));
}

for (const log of document.querySelectorAll(".log")) log.scrollTop = log.scrollHeight;
if (!document.body.matches(".unchanging")) setTimeout(refresh, PAUSE_MS);
