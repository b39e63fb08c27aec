"""The worker: claims jobs from the queue and runs them on vLLM. Not a public API."""
