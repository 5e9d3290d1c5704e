"""Dynamic MIG against a model of HAMi's rule, on seeded streams of pods that come and go."""
