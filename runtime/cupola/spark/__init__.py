"""Running Python functions as Spark tasks, and moving Arrow batches to and from them."""
