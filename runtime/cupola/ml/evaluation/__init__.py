"""Evaluates a model on a table, from sums that tasks compute, so that no rows are collected."""
