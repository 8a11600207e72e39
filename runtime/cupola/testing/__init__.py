"""Tests transforms with the real engine, on a temporary workspace."""
