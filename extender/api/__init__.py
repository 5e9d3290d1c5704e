"""The kinds of kueue.x-k8s.io as models, from which our CRDs are generated."""
