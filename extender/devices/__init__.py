"""Vendors as data, a pod's slice request, and HAMi's annotation formats."""
