"""Cards, queues and what is wrong, as the data that `status --json` prints."""
