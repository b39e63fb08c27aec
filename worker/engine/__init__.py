"""All of vLLM: its wire format, its metrics and its ways of failing."""
