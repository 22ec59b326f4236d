"""Dictionaries and codes, and the processors that work on them."""
