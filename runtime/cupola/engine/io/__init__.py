"""Provides the inputs, outputs and context that a transform's function is given."""
