// What the page fetches on demand: a node's panel, the map's tooltip, and why work waits.

import { element, show } from "./dom.js";
import { ask } from "./server.js";
import { STATES, number, sliceSize } from "./wording.js";

const NODE_REFRESH_MILLISECONDS = 1000;
const EXPLANATION_REFRESH_MILLISECONDS = 5000; // Each one is a search of the cluster.
const REST_PER_SECOND_TAKEN = 5; // An answer that is slow is also costly, so it is renewed less often.
const HOVER_MILLISECONDS = 80;

/** One of the server's answers, which `refresh` fetches again whenever that is due. */
class LiveAnswer {
  #draw = () => element("p.muted", "Loading…");
  #dueAt = 0;

  /** `toElements` turns the answer into elements. `onChange` is called after each fetch. */
  constructor({ route, query, interval, toElements, onChange }) {
    Object.assign(this, { route, query, interval, toElements, onChange });
    this.refresh();
  }

  elements() {
    return this.#draw();
  }

  async refresh() {
    if (performance.now() < this.#dueAt) return;
    this.#dueAt = Infinity;
    const began = performance.now();
    try {
      const answer = await ask(this.route, this.query);
      this.#draw = () => this.toElements(answer);
    } catch (error) {
      this.#draw = () => element("p.bad", error.message);
    }
    this.#dueAt = performance.now() + Math.max(this.interval, REST_PER_SECOND_TAKEN * (performance.now() - began));
    this.onChange();
  }
}

/** Follow what `explain` says of a waiting Workload or pod. */
export function liveExplanation({ kind, namespace, name }, onChange) {
  return new LiveAnswer({
    route: "explanation",
    query: { kind, namespace, name },
    interval: EXPLANATION_REFRESH_MILLISECONDS,
    toElements: explanationDetail,
    onChange,
  });
}

export class NodePanel {
  #panel = document.getElementById("panel");
  #node = null;

  constructor() {
    document.getElementById("panel-close").addEventListener("click", () => this.close());
  }

  /** Show a node's cards and pods, on the side of the page that does not cover the node at `x`. */
  open(name, x) {
    this.#node = new LiveAnswer({
      route: "node",
      query: { name },
      interval: NODE_REFRESH_MILLISECONDS,
      toElements: (node) => [nodeWarnings(node), node.cards.map(cardDetail)],
      onChange: () => this.#draw(),
    });
    show(document.getElementById("panel-title"), name);
    this.#draw();
    this.#panel.classList.toggle("left", x > innerWidth / 2);
    this.#panel.hidden = false;
    this.#panel.focus();
  }

  close() {
    if (this.#panel.contains(document.activeElement)) document.getElementById("map").focus();
    this.#node = null;
    this.#panel.hidden = true;
  }

  refresh() {
    this.#node?.refresh();
  }

  #draw() {
    show(document.getElementById("panel-body"), this.#node?.elements());
  }
}

export class Tooltip {
  #tooltip = document.getElementById("tooltip");
  #place = null;
  #timer;

  /** Show the pods of the card at `{name, cardIndex, x, y}` once the pointer rests on it. Null hides them. */
  follow(place) {
    const isSameCard = place?.name === this.#place?.name && place?.cardIndex === this.#place?.cardIndex;
    if (isSameCard) return;
    this.#place = place;
    this.#tooltip.hidden = true;
    clearTimeout(this.#timer);
    if (place) this.#timer = setTimeout(() => this.#show(place), HOVER_MILLISECONDS);
  }

  async #show(place) {
    const tooltip = this.#tooltip;
    const content = await ask("node", { name: place.name }).then(
      (node) => [nodeWarnings(node), node.cards[place.cardIndex] && cardDetail(node.cards[place.cardIndex])],
      (error) => element("p.bad", error.message),
    );
    if (place !== this.#place) return;
    show(tooltip, element("h2", place.name), content);
    tooltip.hidden = false;
    tooltip.style.left = `${Math.max(0, Math.min(place.x + 14, innerWidth - tooltip.offsetWidth - 24))}px`;
    tooltip.style.top = `${Math.max(0, Math.min(place.y + 18, innerHeight - tooltip.offsetHeight - 8))}px`;
  }
}

function nodeWarnings(node) {
  const warnings = [!node.ready && "The node is not ready.", node.cordoned && "The node is cordoned."];
  return [...warnings, ...node.problems].filter(Boolean).map((text) => element("p.bad", text));
}

function cardDetail(card) {
  const use = ({ used, total }, unit) => `${number(used)} of ${number(total)} ${unit}`;
  const uses = [use(card.memoryMiB, "MiB"), use(card.cores, "cores"), use(card.slots, "slots")];
  const slices = card.slices.map(sliceRow);
  return element(
    "section.card",
    element("h3", `Card ${card.index} `, element("span.muted", card.model)),
    element("p.muted", slices.length > 0 ? uses.join(" · ") : `Idle · ${number(card.memoryMiB.total)} MiB`),
    card.unusable && element("p.bad", `${card.uuid} takes no new pods: ${card.unusable}`),
    card.openProfiles && element("p.muted", `Room for: ${card.openProfiles.join(", ") || "no instance"}`),
    element("ul", slices),
  );
}

function sliceRow(slice) {
  return element(
    "li",
    element("span.tag", STATES[slice.state]),
    element("span.owner", slice.pod ?? (slice.workload ? `for ${slice.workload}` : slice.namespace)),
    element("span.muted", slice.instances?.join(", ") ?? sliceSize(slice)),
  );
}

function explanationDetail({ summary, help, freeBy, facts }) {
  return [
    element("p.summary", summary),
    freeBy && element("p", `By declared time limits, the room will be free by ${new Date(freeBy).toLocaleString()}.`),
    help.length > 0 && [element("h3", "What would help"), element("ul.help", help.map((text) => element("li", text)))],
    facts.length > 0 && element("dl", facts.map(({ topic, text }) => [element("dt", topic), element("dd", text)])),
  ];
}
