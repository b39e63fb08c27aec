"""The `stoker` command. Internal."""
