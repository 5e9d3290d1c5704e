"""Prometheus metrics: HAMi's and Kueue's under their own names, and ours."""
