// Narrowing the overview to what the search box names.

/**
 * Return the overview with only the nodes, queues and waiting work that contain the text.
 * `isMatch` tells the map which of a node's slices were meant.
 */
export function narrow(overview, text) {
  const wanted = text.trim().toLowerCase();
  if (!wanted) return { ...overview, isSearch: false, isMatch: () => true };
  const has = (name) => Boolean(name) && name.toLowerCase().includes(wanted);

  const namedQueues = queuesNamed(overview, has);
  const models = new Set(overview.cardModels.filter(has));
  const isMeant = (each) => has(each.namespace) || has(each.localQueue) || namedQueues.has(each.queue);
  const owners = new Set(overview.owners.filter(isMeant));
  const hasMatch = (card) => models.has(card.model) || card.slices.some((slice) => owners.has(slice.owner));
  const waiting = overview.waiting.filter((work) => isMeant(work) || has(`${work.namespace}/${work.name}`));
  const queues = new Set([...namedQueues, ...[...owners, ...waiting].map((each) => each.queue)]);
  return {
    ...overview,
    nodes: overview.nodes.filter((node) => has(node.name) || node.cards.some(hasMatch)),
    clusterQueues: overview.clusterQueues.filter((queue) => queues.has(queue.name)),
    waiting,
    isSearch: true,
    isMatch: (node, card, slice) => owners.has(slice.owner) || models.has(card.model) || has(node.name),
  };
}

/** Find the queues that match by their own name, or by that of a cohort above them. */
function queuesNamed({ clusterQueues, cohorts }, has) {
  const byOwnName = clusterQueues.map((queue) => queue.name).filter(has);
  const byCohort = cohorts.filter((cohort) => has(cohort.name)).flatMap((cohort) => cohort.clusterQueues);
  return new Set([...byOwnName, ...byCohort]);
}
