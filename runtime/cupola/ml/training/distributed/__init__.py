"""Training across Spark's workers."""
