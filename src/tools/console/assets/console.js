// Keeps a page up to date. All markup comes from the console, which has escaped it.

const REFRESH_MS = 2000;
const FOLLOW_MS = 1000;
const MOST_ROWS = 500;

/** @param {number} ms */
function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/**
 * Returns null, and says so on the page, if the console has gone.
 * @param {string} url
 * @returns {Promise<Document | null>}
 */
async function load(url) {
  let page = null;
  try {
    const text = await (await fetch(url)).text();
    page = new DOMParser().parseFromString(text, "text/html");
  } catch {
    // The notice says what to do.
  }
  const hasAnswered = Boolean(page?.querySelector("main"));
  document.getElementById("stopped")?.toggleAttribute("hidden", hasAnswered);
  return hasAnswered ? page : null;
}

/**
 * Whether replacing it would undo what the user is doing.
 * @param {Element} region
 */
function isInUse(region) {
  const selection = getSelection();
  const options = [...region.querySelectorAll("option")];
  return (
    (selection?.isCollapsed === false && selection.containsNode(region, true)) ||
    region.querySelector("select:focus, :active") !== null ||
    options.some((it) => it.selected !== it.defaultSelected)
  );
}

/**
 * The focus stays on the same link or button.
 * @param {Element} region
 * @param {Element} newer
 */
function replace(region, newer) {
  if (region.innerHTML === newer.innerHTML) return;
  /** @param {Element} it */
  const keyOf = (it) => it.getAttribute("data-key") ?? (it.id || it.getAttribute("href"));
  const focused = document.activeElement;
  const key = focused && region.contains(focused) ? keyOf(focused) : null;
  const controls = () => [...region.querySelectorAll("a, button")].filter((it) => keyOf(it) === key);
  const place = focused ? controls().indexOf(focused) : -1;
  region.replaceChildren(...newer.childNodes);
  const same = key === null ? null : controls()[place];
  if (same instanceof HTMLElement) same.focus({ preventScroll: true });
}

async function refresh() {
  const regions = [...document.querySelectorAll("[data-live]")];
  const isLive = regions.some((it) => it.id !== "connection");
  for (;;) {
    await sleep(document.querySelector("[aria-busy]") ? REFRESH_MS / 8 : REFRESH_MS);
    if (document.hidden) continue;
    // A page that does not change needs only the state of the connection.
    const page = await load(isLive ? location.href : "tables");
    for (const region of regions) {
      const newer = page?.getElementById(region.id);
      if (newer && !isInUse(region)) replace(region, newer);
    }
    // The page has failed, and what is shown is old.
    const failure = isLive ? page?.querySelector("#failure") : null;
    if (failure) document.getElementById("connection")?.replaceChildren(failure);
  }
}

/**
 * Goes on with a search, or follows a topic, until there is enough or the user stops it.
 * @param {HTMLElement} rows
 * @param {HTMLElement} stop
 */
async function readOn(rows, stop) {
  const follows = rows.dataset.mode === "follow";
  const next = () => document.getElementById("next");
  const wantsMore = () => follows || rows.children.length < Number(rows.dataset.page);
  let isStopped = false;
  stop.addEventListener("click", () => {
    isStopped = !isStopped;
    stop.textContent = isStopped ? "Go on" : "Stop";
  });
  next()?.toggleAttribute("hidden", follows);
  while (next()?.hasAttribute("data-auto") && wantsMore()) {
    stop.hidden = false;
    await sleep(follows || isStopped ? FOLLOW_MS : 0);
    const page = isStopped ? null : await load(next()?.getAttribute("href") ?? "");
    const found = page?.getElementById("rows");
    const failure = page?.getElementById("failure");
    document.getElementById("trouble")?.replaceChildren(...(failure ? [failure] : []));
    if (!page || !found || isStopped) {
      await sleep(isStopped ? 0 : REFRESH_MS);
      continue;
    }
    if (rows.dataset.mode === "search") rows.append(...found.children);
    else rows.prepend(...found.children);
    while (rows.children.length > MOST_ROWS) rows.lastElementChild?.remove();
    for (const id of ["progress", "nothing"]) {
      const [region, newer] = [document, page].map((it) => it.getElementById(id));
      if (region && newer) replace(region, newer);
    }
    next()?.toggleAttribute("hidden", follows);
  }
  stop.hidden = true;
}

document.querySelector("[data-back]")?.addEventListener("click", () => history.back());
// A reload should not repeat the notice of a change.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}
const [rows, stop] = ["rows", "stop"].map((id) => document.getElementById(id));
if (rows && stop) readOn(rows, stop);
refresh();
