"""A study in words and in charts."""
