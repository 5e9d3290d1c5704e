"""Watch events in; ledger and queues current."""
