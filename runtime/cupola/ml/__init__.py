"""Training and scoring on a Spark session."""
