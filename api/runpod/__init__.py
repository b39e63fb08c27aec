"""RunPod's job API, as its SDK 1.12 and its vLLM worker 2.23 speak it."""
