"""Holds what every other layer shares: errors, redaction, digests and the machine's limits."""
