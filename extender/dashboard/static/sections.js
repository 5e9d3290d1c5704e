// The page's lists: models, problems, queues and waiting work.

import { bar, button, element, show, table } from "./dom.js";
import { counted, number, sliceSize, timeSince } from "./wording.js";

const MORE_ROWS = 100;
const rowLimits = { models: 12, problems: 4, queues: 30, waiting: 12 };

/** Draw every list. `actions` has `search(text)`, `explain(work)`, `redraw()` and the work now `explained`. */
export function showSections(view, actions) {
  showModels(view, actions);
  showProblems(view, actions);
  showQueues(view, actions);
  showWaiting(view, actions);
}

/** Cut a list to its section's limit, and make the button that raises the limit if some are left out. */
function firstRows(section, items, actions) {
  const left = items.length - rowLimits[section];
  const showMore = () => {
    rowLimits[section] += MORE_ROWS;
    actions.redraw();
  };
  const label = left > MORE_ROWS ? `Show ${MORE_ROWS} more of ${number(left)}` : `Show ${left} more`;
  return [items.slice(0, rowLimits[section]), left > 0 && button("button.more", `more ${section}`, showMore, label)];
}

function title(text, note) {
  return element("div.title", element("h2", text), element("span.muted", note));
}

function tag(text) {
  return [" ", element("span.tag", text)];
}

function searchLink(kind, name, actions) {
  return button("button.link", `${kind} ${name}`, () => actions.search(name), name);
}

function showModels({ models }, actions) {
  const [shown, more] = firstRows("models", models, actions);
  show(document.getElementById("models"), shown.map((model) => modelBox(model, actions)), more);
}

function modelBox(model, actions) {
  const counts = [
    [model.usedCards, "in use"],
    [model.keptCards, "kept"],
    [model.unusableCards, "unusable"],
  ];
  const inWords = counts.filter(([count]) => count).map(([count, word]) => `${number(count)} ${word}`);
  const largest = model.largestFreeSlice;
  return element(
    "article.box",
    element("h2", searchLink("model", model.model, actions)),
    element("p", element("strong", number(model.idleCards)), ` of ${counted(model.cards, "card")} idle`),
    bar(model.cards, [["bound", model.usedCards], ["kept", model.keptCards], ["unusable", model.unusableCards]]),
    element("p.muted", [...inWords, `${number(model.idleNodes)} of ${counted(model.nodes, "node")} idle`].join(" · ")),
    element("p.muted", largest ? `Largest free slice: ${sliceSize(largest)}` : "No slice is free"),
  );
}

function showProblems({ problems }, actions) {
  const [shown, more] = firstRows("problems", problems, actions);
  const rows = shown.map((problem) => element("li", problem.text));
  show(
    document.getElementById("problems"),
    problems.length > 0 && [element("h2", counted(problems.length, "problem")), element("ul", rows), more],
  );
}

function showQueues(view, actions) {
  const [shown, more] = firstRows("queues", queueTree(view), actions);
  const headers = [
    element("th", "Queue"),
    element("th.wide", "Use of quota"),
    ["Used", "Quota", "Borrowed", "Waiting"].map((text) => element("th.number", text)),
    element("th"),
  ];
  show(
    document.getElementById("queues"),
    title("Queues", "in cards; striped is borrowed"),
    shown.length > 0
      ? table(headers, shown.map((row) => queueRow(row, actions)))
      : element("p.muted", view.isSearch ? "No queue matches." : "There are no queues."),
    more,
  );
}

/** List each cohort that has queues to show, followed by what is in it. Queues without a cohort come last. */
function queueTree({ clusterQueues, cohorts }) {
  const queuesIn = Map.groupBy(clusterQueues, (queue) => queue.cohort || "");
  const cohortsIn = Map.groupBy(cohorts, (cohort) => cohort.parent || "");
  const rowsUnder = (parent, depth) => {
    const rows = [];
    for (const cohort of cohortsIn.get(parent) ?? []) {
      const below = rowsUnder(cohort.name, depth + 1);
      if (below.length > 0) rows.push({ kind: "cohort", item: cohort, depth }, ...below);
    }
    return rows.concat((queuesIn.get(parent) ?? []).map((queue) => ({ kind: "queue", item: queue, depth })));
  };
  const rows = rowsUnder("", 0);
  // No root leads to a queue whose cohorts form a cycle.
  const reached = new Set(rows.map((row) => row.item));
  const unreached = clusterQueues.filter((queue) => !reached.has(queue));
  return rows.concat(unreached.map((queue) => ({ kind: "queue", item: queue, depth: 0 })));
}

function queueRow({ kind, item, depth }, actions) {
  const { used, nominal, borrowed, waiting } = item.cards;
  const name = element(
    "td",
    searchLink(kind, item.name, actions),
    kind === "cohort" && tag("cohort"),
    item.inactive && tag("inactive"),
  );
  name.style.paddingLeft = `${depth}em`;
  const parts = [["bound", used - borrowed], ["borrowed", borrowed]];
  return element(
    `tr.${kind}`,
    name,
    element("td", nominal !== null && bar(Math.max(used - borrowed, nominal) + borrowed, parts)),
    element("td.number", number(used)),
    element("td.number", nominal === null ? "–" : number(nominal)),
    element("td.number", borrowed ? number(borrowed) : "–"),
    element("td.number", item.waitingCount ? number(waiting) : "–"),
    element("td.muted.jobs", item.waitingCount > 0 && `in ${counted(item.waitingCount, "job")}`),
  );
}

function showWaiting({ waiting, isSearch }, actions) {
  const [shown, more] = firstRows("waiting", headsFirst(waiting), actions);
  const headers = [
    element("th.wide", "Work"),
    element("th", "Queue"),
    ["Priority", "Cards", "Waited"].map((text) => element("th.number", text)),
  ];
  show(
    document.getElementById("waiting"),
    title("Waiting", waiting.length > 0 && `${number(waiting.length)} · choose one to see why`),
    shown.length > 0
      ? table(headers, shown.map((work) => waitingRows(work, actions)))
      : element("p.muted", isSearch ? "No waiting work matches." : "Nothing waits."),
    more,
  );
}

/** Put each queue's first before any queue's second, so that one long queue does not hide the others. */
function headsFirst(waiting) {
  const byPlace = [];
  for (const line of Map.groupBy(waiting, (work) => work.queue).values()) {
    line.forEach((work, place) => (byPlace[place] ??= []).push(work));
  }
  return byPlace.flat();
}

/** Make the row of some waiting work and, if it is unfolded, that of its explanation. */
function waitingRows(work, { explain, explained }) {
  const isUnfolded = explained?.id === work.id;
  const name = [element("span.muted", `${work.namespace}/`), work.name];
  const unfold = button("button.link", work.id, () => explain(work), name);
  unfold.setAttribute("aria-expanded", isUnfolded);
  const row = element(
    "tr",
    element("td.clipped", unfold, work.kind === "pod" && tag("pod")),
    element("td", work.queue ?? "–"),
    element("td.number", work.priority ?? "–"),
    element("td.number", work.cards === null ? "–" : number(work.cards)),
    element("td.number", work.queuedAt ? timeSince(work.queuedAt) : "–"),
  );
  if (!isUnfolded) return row;
  const cell = element("td.explanation", explained.explanation.elements());
  cell.colSpan = row.children.length;
  return [row, element("tr", cell)];
}
