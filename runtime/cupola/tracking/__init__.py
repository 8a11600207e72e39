"""Logs runs and models to MLflow, and exports models. No other package imports MLflow."""

import os

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
