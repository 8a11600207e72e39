"""Loads the models that release 0.1.0 registered, which name this module and hold no code."""

from cupola.tracking.served import ServedModel, load


def _load_pyfunc(data_path: str) -> ServedModel:
    return load(data_path, use_kernel=True)
