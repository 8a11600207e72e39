"""Provides Foundry's test runner, on top of Cupola's own harness."""
