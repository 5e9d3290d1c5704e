// Asking the dashboard's server, and reading its overview. overview.py describes the format.

const TIMEOUT_MILLISECONDS = { overview: 15000, node: 15000, explanation: 120000 };
const NATURAL_ORDER = new Intl.Collator("en", { numeric: true });

/** Get one of the server's answers. The error of a failure has a message for the reader. */
export async function ask(route, query) {
  let response;
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MILLISECONDS[route]);
    response = await fetch(`/api/${route}?${new URLSearchParams(query)}`, { signal });
    if (response.ok) return await response.json();
  } catch {
    throw new Error("The dashboard's server does not answer.");
  }
  throw new Error(await response.text());
}

/** Give names to the fields of the overview's nodes and waiting work. */
export function unpack(overview) {
  const owners = overview.owners.map(([namespace, queue, localQueue]) => ({ namespace, queue, localQueue }));
  const readSlice = ([percent, state, owner]) => ({ percent, state, owner: owners[owner] });
  const readCard = ([model, unusable, slices]) => ({
    model: overview.cardModels[model],
    unusable,
    slices: slices.map(readSlice),
  });
  const nodes = overview.nodes.map(([name, condition, cards]) => ({ name, condition, cards: cards.map(readCard) }));
  nodes.sort((a, b) => NATURAL_ORDER.compare(a.name, b.name));
  const waiting = overview.waiting.map(([kind, key, queue, localQueue, priority, cards, queuedAt]) => {
    const [namespace, name] = key.split("/");
    return { id: `${kind} ${key}`, kind, namespace, name, queue, localQueue, priority, cards, queuedAt };
  });
  return { ...overview, owners, nodes, waiting };
}
