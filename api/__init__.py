"""The HTTP and WebSocket front of the queue. Internal."""
