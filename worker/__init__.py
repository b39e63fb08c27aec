"""Feeds one vLLM server from the queue. Internal."""
