"""Turns a table's columns and rows into what a learner trains on."""
