"""What the API and the worker have in common: the vocabulary and the store. Internal."""
