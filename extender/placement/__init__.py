"""The ledger of cards, and choosing nodes, cards and victims."""
