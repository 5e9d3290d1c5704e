"""Small Kubernetes values that every layer shares."""
