"""Imports files so that an append adds only what the dataset does not hold yet."""
