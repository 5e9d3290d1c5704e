"""The name index against the ledger's own dict."""

import random

from extender.devices.cards import Node
from extender.placement.ledger.ledger import Ledger
from extender.placement.ledger.name_index import NameIndex
from extender.values.bus import Bus


def test_it_agrees_with_the_ledger_while_nodes_come_and_go():
    rng, ledger = random.Random(1), Ledger(Bus())
    index, names = NameIndex(ledger), ["", *(f"node-{n}" for n in range(600))]
    for _ in range(40):
        offered = rng.choices(names, k=rng.choice((0, 1, 900)))
        assert index.rows(offered).tolist() == [ledger.rows.get(name, -1) for name in offered]
        for name in rng.sample(names[1:], 30):
            ledger.set_node(Node(name, ()))
        for name in rng.sample(names, 30):
            ledger.remove_node(name)
