"""The loader that models registered by release 0.1.0 name. They hold no code of their own."""

from cupola.tracking.served import ServedModel, load


def _load_pyfunc(data_path: str) -> ServedModel:
    return load(data_path, use_kernel=True)
