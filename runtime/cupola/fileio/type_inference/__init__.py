"""Infers the type of a column of text, and converts its values."""
