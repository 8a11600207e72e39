"""Inferring the type of a column of text, and converting its values."""
