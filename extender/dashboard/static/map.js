// The map of nodes. One canvas stays in view while the map scrolls, and only the visible rows are drawn.

import { element } from "./dom.js";
import { SIZES, cardBox, layOut } from "./layout.js";
import { Painter } from "./painter.js";
import { STATES, counted } from "./wording.js";

const ROWS_PER_PAGE = 8;

export class NodeMap {
  #scroller = document.getElementById("map");
  #extent = document.getElementById("map-extent");
  #canvas = this.#extent.querySelector("canvas");
  #view = { nodes: [], isMatch: () => true };
  #size = SIZES.roomy;
  #rows = [];
  #chosenName = null;
  #isDrawPending = false;

  /** `onOpen` gets a node's name and x. `onHover` gets `{name, cardIndex, x, y}`, or null off the nodes. */
  constructor({ onOpen, onHover }) {
    const scroller = this.#scroller;
    scroller.addEventListener("scroll", () => {
      onHover(null);
      this.#drawSoon();
    });
    scroller.addEventListener("pointermove", (event) => {
      const found = this.#under(event);
      scroller.classList.toggle("on-node", Boolean(found));
      onHover(found);
    });
    scroller.addEventListener("pointerleave", () => onHover(null));
    scroller.addEventListener("click", (event) => {
      const found = this.#under(event);
      if (!found) return;
      this.#chosenName = found.name;
      this.#drawSoon();
      onHover(null);
      onOpen(found.name, found.x);
    });
    scroller.addEventListener("keydown", (event) => this.#onKey(event, onOpen));
    new ResizeObserver(() => requestAnimationFrame(() => this.#arrange())).observe(scroller);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
      showLegend();
      this.#drawSoon();
    });
    showLegend();
  }

  show(view, isDense) {
    const size = isDense ? SIZES.dense : SIZES.roomy;
    if (view === this.#view && size === this.#size) return;
    this.#view = view;
    this.#size = size;
    this.#arrange();
  }

  #arrange() {
    this.#rows = layOut(this.#view.nodes, this.#scroller.clientWidth, this.#size);
    const last = this.#rows.at(-1);
    this.#extent.style.height = `${last ? last.y + last.height : 0}px`;
    this.#draw();
  }

  #drawSoon() {
    if (this.#isDrawPending) return;
    this.#isDrawPending = true;
    requestAnimationFrame(() => {
      this.#isDrawPending = false;
      this.#draw();
    });
  }

  #draw() {
    this.#canvas.style.height = "0"; // Its old height must not keep the map scrolled past a new end.
    const { clientWidth, clientHeight, scrollTop } = this.#scroller;
    const painter = new Painter(this.#canvas, clientWidth, clientHeight);
    painter.context.translate(0, -Math.round(scrollTop));
    for (const row of this.#rows) {
      if (row.y + row.height < scrollTop || row.y > scrollTop + clientHeight) continue;
      if (row.heading) painter.heading(row.heading, row.y);
      for (const tile of row.tiles) {
        painter.tile(tile, this.#size, this.#view.isMatch);
        if (tile.node.name === this.#chosenName) painter.outline(tile);
      }
    }
  }

  #under({ clientX, clientY }) {
    const origin = this.#extent.getBoundingClientRect();
    const [x, y] = [clientX - origin.left, clientY - origin.top];
    const row = this.#rows.findLast((each) => each.y <= y);
    const tile = row?.tiles.find((each) => each.x <= x && x < each.x + each.width && y < each.y + each.height);
    if (!tile) return null;
    const cardIndex = tile.node.cards.findLastIndex((_, index) => cardBox(tile, index, this.#size).x <= x);
    return { name: tile.node.name, cardIndex: Math.max(cardIndex, 0), x: clientX, y: clientY };
  }

  #onKey(event, onOpen) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const rows = this.#rows.filter((row) => row.tiles.length > 0);
    const tiles = rows.flatMap((row) => row.tiles);
    const index = tiles.findIndex((tile) => tile.node.name === this.#chosenName);
    const current = tiles[index] ?? tiles[0];
    if (!current) return;
    const rowsAway = (count) => {
      const wanted = rows.findIndex((row) => row.y === current.y) + count;
      return rows[Math.min(Math.max(wanted, 0), rows.length - 1)].tiles.findLast((tile) => tile.x <= current.x);
    };
    const targets = {
      ArrowLeft: tiles[index - 1] ?? current,
      ArrowRight: tiles[index + 1] ?? current,
      ArrowUp: rowsAway(-1),
      ArrowDown: index < 0 ? current : rowsAway(1),
      PageUp: rowsAway(-ROWS_PER_PAGE),
      PageDown: rowsAway(ROWS_PER_PAGE),
      Home: tiles[0],
      End: tiles.at(-1),
      Enter: current,
    };
    const target = targets[event.key];
    if (!target) return;
    event.preventDefault();
    this.#choose(target);
    if (event.key === "Enter") onOpen(target.node.name, target.x + target.width);
  }

  /** Outline a tile, scroll it into view, and have a screen reader describe it. */
  #choose(tile) {
    const scroller = this.#scroller;
    const margin = 30;
    const leastScroll = tile.y + tile.height + margin - scroller.clientHeight;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, leastScroll), tile.y - margin);
    this.#chosenName = tile.node.name;
    document.getElementById("map-cursor").textContent = describe(tile.node);
    this.#drawSoon();
  }
}

function describe({ name, condition, cards }) {
  const stateOf = (card) => (card.unusable ? "unusable" : (STATES[card.slices[0]?.state] ?? "idle"));
  const counts = [...Map.groupBy(cards, stateOf)].map(([state, some]) => `${counted(some.length, "card")} ${state}`);
  return [name, condition, ...counts].filter(Boolean).join(", ");
}

function showLegend() {
  const box = { x: 0, y: 0, width: 12, height: 16 };
  const filled = (state) => (painter) => painter.card(box, { slices: [{ percent: 100, state }] });
  const entries = [
    ["Idle", "Nothing is booked on it", (painter) => painter.card(box, { slices: [] })],
    ["In use", "A pod has it", filled("bound")],
    ["Held", "For an admitted Workload's next pod", filled("held")],
    ["Kept", "For a waiting Workload that preempts or has starved", filled("kept")],
    ["Unhealthy", "The card takes no new pods", (painter) => painter.card(box, { slices: [], unusable: true })],
    ["Cordoned or down", "The node is cordoned, not ready or has a problem", (painter) => painter.outOfService(box)],
  ];
  const items = entries.map(([name, meaning, draw]) => {
    const sample = element("canvas");
    draw(new Painter(sample, box.width, box.height));
    return Object.assign(element("li", sample, name), { title: meaning });
  });
  document.getElementById("legend").replaceChildren(...items);
}
