"""Gives an adapter access to the folder that it saves to and loads from."""

import shutil
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from cupola.core.errors import CupolaError
from palantir_models._stored_code import StoredCode

LocalPath = str | PathLike[str]


class _State:
    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def _path(self, name: LocalPath) -> Path:
        path = (self._root / str(name).lstrip("/")).resolve()
        if not path.is_relative_to(self._root):
            raise CupolaError(f"{name} is outside the model's folder. Use a relative file name.")
        return path


class ModelStateWriter(_State):
    """Writes a model's files. `ModelAdapter.save` receives one.

    Paths are relative to the model's folder, and one that leaves it raises `CupolaError`.

    Example:
        def save(self, state_writer):
            with state_writer.open("weights.json", "w") as file:
                json.dump(self.weights, file)
    """

    def __init__(
        self, root: Path, modules: set[str] | None = None, whole_modules: set[str] | None = None
    ) -> None:
        super().__init__(root)
        root.mkdir(parents=True, exist_ok=True)
        self.modules = set() if modules is None else modules
        """The modules that the saved state refers to. The user's own are stored with it."""
        self.whole_modules = set() if whole_modules is None else whole_modules
        """The modules that the state holds as objects, so that any part of them may be used."""

    def open(self, path: LocalPath, mode: str = "wb") -> IO[Any]:
        """Open a file for writing, and create its parent folders."""
        return self._new_file(path).open(mode)

    def put_file(
        self, local_file_path: LocalPath, asset_file_path: LocalPath | None = None
    ) -> None:
        """Copy a local file into the model, by default under its own name.

        Example:
            state_writer.put_file("build/weights.bin")
        """
        name = asset_file_path or Path(local_file_path).name
        shutil.copyfile(local_file_path, self._new_file(name))

    def put_directory(self, local_root_path: LocalPath, asset_root_path: LocalPath = "/") -> None:
        """Copy a local folder's contents into the model.

        Example:
            state_writer.put_directory("build/tokenizer", "tokenizer")
        """
        shutil.copytree(local_root_path, self._path(asset_root_path), dirs_exist_ok=True)

    def mkdir(self, name: LocalPath) -> str:
        """Create a folder in the model, and return its absolute path."""
        self._path(name).mkdir(parents=True, exist_ok=True)
        return str(self._path(name))

    def within(self, name: str) -> "ModelStateWriter":
        """Return a writer for a subfolder."""
        return ModelStateWriter(self._path(name), self.modules, self.whole_modules)

    def _new_file(self, name: LocalPath) -> Path:
        self._path(name).parent.mkdir(parents=True, exist_ok=True)
        return self._path(name)


class ModelStateReader(_State):
    """Reads the files that a `ModelStateWriter` wrote. `ModelAdapter.load` receives one.

    Example:
        @classmethod
        def load(cls, state_reader):
            with state_reader.open("weights.json") as file:
                return cls(json.load(file))
    """

    def __init__(self, root: Path, code: StoredCode) -> None:
        super().__init__(root)
        self.code = code

    def open(self, path: LocalPath, mode: str = "rb") -> IO[Any]:
        """Open a file for reading. A mode that writes raises `CupolaError`."""
        if set(mode) - set("rbt"):
            raise CupolaError(f"A stored model is read-only; cannot open {path} with {mode!r}.")
        return self._path(path).open(mode)

    def dir(self, name: LocalPath) -> str:
        """Return the absolute path of a file or folder in the model.

        Example:
            booster.load_model(state_reader.dir("booster.json"))
        """
        return str(self._path(name))

    def extract(self, destination_path: LocalPath | None = None) -> None:
        """Copy all the files to a folder, by default the current one."""
        shutil.copytree(self._root, destination_path or Path.cwd(), dirs_exist_ok=True)

    def extract_to_temp_dir(self, root_dir: str | None = None) -> TemporaryDirectory[str]:
        """Copy all the files to a new temporary directory, and return it.

        Example:
            with state_reader.extract_to_temp_dir() as folder:
                tokenizer = load_tokenizer(folder)
        """
        folder = TemporaryDirectory(dir=root_dir)
        self.extract(folder.name)
        return folder

    def within(self, name: str) -> "ModelStateReader":
        """Return a reader for a subfolder."""
        return ModelStateReader(self._path(name), self.code)
