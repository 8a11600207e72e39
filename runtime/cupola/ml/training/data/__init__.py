"""Reading a table once into the rows, statistics and categories that a fit needs."""
