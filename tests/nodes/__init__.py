"""The tests under real kubelets. `make test-nodes` runs them; docs/real-nodes.md describes them."""
