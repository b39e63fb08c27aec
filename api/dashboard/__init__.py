"""The page at `/`. Its files are served as they are, with no build step."""
