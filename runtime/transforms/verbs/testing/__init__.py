"""Foundry's test runner, over Cupola's own harness."""
