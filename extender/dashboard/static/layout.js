// Where each node goes on the map: in rows of tiles, under a heading for each card model.

const HEADING_HEIGHT = 26;
const MARGIN = 3; // room for the outline of a chosen tile

export const SIZES = {
  roomy: { cardWidth: 13, cardHeight: 32, cardGap: 2, padding: 5, label: 15, leastWidth: 128, gap: 6 },
  dense: { cardWidth: 5, cardHeight: 14, cardGap: 1, padding: 2, label: 0, leastWidth: 0, gap: 3 },
};

/** Return the map's rows from top to bottom. Each has `y`, `height`, `tiles` and perhaps a `heading`. */
export function layOut(nodes, width, size) {
  const rows = [];
  const tileHeight = size.label + size.cardHeight + 2 * size.padding;
  const addRow = (height, heading) => {
    const last = rows.at(-1);
    rows.push({ y: last ? last.y + last.height : 0, height, heading, tiles: [] });
  };
  const groups = [...Map.groupBy(nodes, modelsOf)].sort(([a], [b]) => a.localeCompare(b));
  for (const [model, members] of groups) {
    addRow(HEADING_HEIGHT, { model, count: members.length });
    let x = Infinity;
    for (const node of members) {
      const cardsWidth = Math.max(node.cards.length, 1) * (size.cardWidth + size.cardGap) - size.cardGap;
      const tileWidth = Math.max(size.leastWidth, cardsWidth + 2 * size.padding);
      if (x + tileWidth > width - MARGIN) {
        addRow(tileHeight + size.gap);
        x = MARGIN;
      }
      const row = rows.at(-1);
      row.tiles.push({ node, x, y: row.y, width: tileWidth, height: tileHeight });
      x += tileWidth + size.gap;
    }
  }
  return rows;
}

/** Return the rectangle of a tile's card. The cards share the tile's width. */
export function cardBox(tile, index, size) {
  const pitch = Math.floor((tile.width - 2 * size.padding + size.cardGap) / tile.node.cards.length);
  return {
    x: tile.x + size.padding + index * pitch,
    y: tile.y + size.padding + size.label,
    width: pitch - size.cardGap,
    height: size.cardHeight,
  };
}

function modelsOf(node) {
  return [...new Set(node.cards.map((card) => card.model))].sort().join(" + ") || "No cards";
}
