"""A device plugin for cards that do not exist. It talks to a real kubelet, and takes HAMi's steps."""
