"""`status`, `explain` and `doctor`: the server's own records, filled by one list, and never a write."""
