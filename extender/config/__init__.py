"""Reading our, HAMi's and Kueue's configuration files."""
