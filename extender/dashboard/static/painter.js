// Drawing nodes, cards and slices on a canvas. Each state has a pattern as well as a colour.

import { cardBox } from "./layout.js";
import { counted } from "./wording.js";

const COLOURS = ["text", "muted", "surface", "tile", "line", "idle", "bound", "held", "kept", "bad"];
const PATTERN_SIZE = 4;
const FADED = 0.2;
const LEAST_KEPT_SHARE = 0.3;

export class Painter {
  /** Clear the canvas and give it this size in CSS pixels. The colours come from the style sheet. */
  constructor(canvas, width, height) {
    const style = getComputedStyle(document.body);
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    canvas.style.width = `${width}px`;
    canvas.style.height = `${height}px`;
    this.context = canvas.getContext("2d");
    this.context.scale(devicePixelRatio, devicePixelRatio);
    this.font = style.fontFamily;
    this.colours = Object.fromEntries(COLOURS.map((name) => [name, style.getPropertyValue(`--${name}`)]));
    this.fills = {
      bound: this.colours.bound,
      held: this.#pattern(this.colours.held, (x, y) => (x + y) % PATTERN_SIZE === 0), // stripes
      kept: this.#pattern(this.colours.kept, (x, y) => x < 2 && y < 2), // dots
    };
  }

  heading({ model, count }, y) {
    this.context.font = `600 12px ${this.font}`;
    const width = this.#text(model, 3, y + 18, this.colours.text);
    this.context.font = `12px ${this.font}`;
    this.#text(counted(count, "node"), width + 12, y + 18, this.colours.muted);
  }

  /** Draw a node. Slices for which `isMatch(node, card, slice)` is false are faded. */
  tile(tile, size, isMatch) {
    const { node } = tile;
    this.#fill(tile, this.colours.tile);
    node.cards.forEach((card, index) => {
      this.card(cardBox(tile, index, size), card, (slice) => isMatch(node, card, slice));
    });
    if (node.condition) this.outOfService(tile);
    if (size.label) this.#label(tile, size);
  }

  /** Draw a card, with its slices stacked from the bottom and the kept ones last. */
  card(box, card, isMatch = () => true) {
    this.#fill(box, this.colours.idle);
    const { kept = [], booked = [] } = Object.groupBy(card.slices, (slice) =>
      slice.state === "kept" ? "kept" : "booked",
    );
    // Each slice counts by its larger share, of memory or of cores, so the sum can exceed the card.
    const total = Math.max(100, booked.reduce((sum, slice) => sum + slice.percent, 0));
    let percent = 0;
    let bottom = box.height;
    for (const slice of [...booked, ...kept]) {
      percent += slice.percent;
      // A kept slice may wait for room that is still in use. It then covers the top of the card.
      if (slice.state === "kept") bottom = Math.max(bottom, Math.round(box.height * LEAST_KEPT_SHARE));
      const top = Math.max(0, Math.min(bottom - 2, Math.round(box.height * (1 - percent / total))));
      const gap = bottom < box.height && bottom - top > 1 ? 1 : 0;
      this.context.globalAlpha = isMatch(slice) ? 1 : FADED;
      this.#fill({ ...box, y: box.y + top, height: bottom - top - gap }, this.fills[slice.state]);
      bottom = top;
    }
    this.context.globalAlpha = 1;
    if (card.unusable) this.#cross(box);
  }

  /** Mark a node that is cordoned, not ready or misreported: a veil and a dashed border. */
  outOfService(box) {
    this.context.globalAlpha = 0.5;
    this.#fill(box, this.colours.surface);
    this.context.globalAlpha = 1;
    this.context.setLineDash([3, 2]);
    this.#stroke(box, -0.5, 1, this.colours.bad);
    this.context.setLineDash([]);
  }

  outline(box) {
    this.#stroke(box, 1, 2, this.colours.text);
  }

  #label({ node, x, y, width }, { padding }) {
    const baseline = y + padding + 10;
    let room = width - 2 * padding;
    this.context.font = `11px ${this.font}`;
    if (node.condition) {
      room -= this.context.measureText(node.condition).width;
      this.#text(node.condition, x + padding + room, baseline, this.colours.bad);
      room -= padding;
    }
    this.#text(this.#shortened(node.name, room), x + padding, baseline, this.colours.muted);
  }

  /** Cut a name at its start, since node names tend to differ at their end. */
  #shortened(name, room) {
    let text = name;
    for (let kept = Math.min(name.length, 40); kept > 1 && this.context.measureText(text).width > room; kept--) {
      text = `…${name.slice(1 - kept)}`;
    }
    return text;
  }

  #cross(box) {
    const { context } = this;
    context.globalAlpha = 0.7;
    this.#fill(box, this.colours.surface);
    context.globalAlpha = 1;
    this.#stroke(box, -0.5, 1, this.colours.bad);
    context.beginPath();
    context.moveTo(box.x, box.y);
    context.lineTo(box.x + box.width, box.y + box.height);
    context.moveTo(box.x + box.width, box.y);
    context.lineTo(box.x, box.y + box.height);
    context.stroke();
  }

  #text(text, x, y, colour) {
    this.context.fillStyle = colour;
    this.context.fillText(text, x, y);
    return this.context.measureText(text).width;
  }

  #fill({ x, y, width, height }, fill) {
    this.context.fillStyle = fill;
    this.context.fillRect(x, y, width, height);
  }

  #stroke({ x, y, width, height }, outset, lineWidth, colour) {
    this.context.strokeStyle = colour;
    this.context.lineWidth = lineWidth;
    this.context.strokeRect(x - outset, y - outset, width + 2 * outset, height + 2 * outset);
  }

  #pattern(colour, isHole) {
    const context = new OffscreenCanvas(PATTERN_SIZE, PATTERN_SIZE).getContext("2d");
    for (let x = 0; x < PATTERN_SIZE; x++) {
      for (let y = 0; y < PATTERN_SIZE; y++) {
        context.fillStyle = isHole(x, y) ? this.colours.surface : colour;
        context.fillRect(x, y, 1, 1);
      }
    }
    return this.context.createPattern(context.canvas, "repeat");
  }
}
