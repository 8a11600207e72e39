"""Training on real tables, on the driver or across Spark's workers."""
