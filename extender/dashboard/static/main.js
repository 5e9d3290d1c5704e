// Polls the server while the page is visible, and keeps every part of the page up to date.

import { NodePanel, Tooltip, liveExplanation } from "./details.js";
import { show } from "./dom.js";
import { NodeMap } from "./map.js";
import { narrow } from "./search.js";
import { showSections } from "./sections.js";
import { ask, unpack } from "./server.js";
import { counted, duration, number } from "./wording.js";

const POLL_MILLISECONDS = 1000;
const DENSE_FROM_NODES = 200;

const searchBox = document.getElementById("search");
const denseBox = document.getElementById("dense");
const panel = new NodePanel();
const tooltip = new Tooltip();
const map = new NodeMap({ onOpen: (name, x) => panel.open(name, x), onHover: (place) => tooltip.follow(place) });

let overview = null;
let version = "";
let view = null; // the overview, narrowed by the search
let confirmedAt = Date.now(); // when the overview was last known to be current
let isDensityChosen = false;
let explained = null; // the `id` of the waiting work that is unfolded, and its `explanation`

function toggleExplanation(work) {
  explained = explained?.id === work.id ? null : { id: work.id, explanation: liveExplanation(work, redraw) };
  redraw();
}

function toggleSearch(text) {
  searchBox.value = searchBox.value === text ? "" : text;
  applySearch();
}

function applySearch() {
  view = overview && narrow(overview, searchBox.value);
  redraw();
}

function redraw() {
  if (!view) return;
  const total = counted(overview.nodes.length, "node");
  show(document.getElementById("scope"), overview.namespace && `as a tenant of ${overview.namespace}`);
  show(document.getElementById("node-count"), view.isSearch ? `${number(view.nodes.length)} of ${total}` : total);
  document.getElementById("cluster").hidden = Boolean(overview.namespace);
  if (!isDensityChosen) denseBox.checked = view.nodes.length >= DENSE_FROM_NODES;
  map.show(view, denseBox.checked);
  showSections(view, { search: toggleSearch, explain: toggleExplanation, explained, redraw });
}

/** Show "Live", "Stale" or "Disconnected". The last two have a cause, and dim the page. */
function showConnection(state, cause) {
  const warning = document.getElementById("warning");
  const age = overview ? ` What you see is ${duration((Date.now() - confirmedAt) / 1000)} old.` : "";
  document.body.dataset.connection = state.toLowerCase();
  show(document.getElementById("connection"), state);
  show(warning, cause && `${cause}${age} Trying again.`);
  warning.hidden = !cause;
}

async function poll() {
  let answer;
  try {
    answer = await ask("overview", { version });
  } catch (error) {
    showConnection("Disconnected", error.message);
    return;
  }
  confirmedAt = Date.now() - 1000 * answer.ageSeconds;
  if (answer.overview) {
    overview = unpack(answer.overview);
    version = answer.version;
    applySearch();
  } else {
    redraw(); // for the times waited
  }
  if (answer.whyStale) showConnection("Stale", answer.whyStale);
  else showConnection("Live", "");
  panel.refresh();
  if (!overview.waiting.some((work) => work.id === explained?.id)) explained = null;
  explained?.explanation.refresh();
}

async function pollWhileVisible() {
  try {
    if (!document.hidden) await poll();
  } finally {
    setTimeout(pollWhileVisible, POLL_MILLISECONDS);
  }
}

searchBox.addEventListener("input", applySearch);
denseBox.addEventListener("change", () => {
  isDensityChosen = true;
  redraw();
});
document.addEventListener("keydown", (event) => {
  tooltip.follow(null);
  if (event.key === "Escape") {
    if (event.target === searchBox) toggleSearch("");
    else panel.close();
  } else if (event.key === "/" && event.target !== searchBox) {
    event.preventDefault();
    searchBox.focus();
    searchBox.select();
  }
});
pollWhileVisible();
