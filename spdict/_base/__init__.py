"""Validation, types and constants. This package imports no other part of spdict."""
