"""The front doors. Each only translates to the one submit and the one subscribe."""
