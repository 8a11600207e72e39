"""What a transform declares that it reads and writes."""

from typing import ClassVar, Literal


class Param:
    """A dataset or model, named by a path such as `/flights/raw` or by a RID."""

    kind: ClassVar[Literal["dataset", "model"]] = "dataset"
    is_output: ClassVar[bool] = False

    def __init__(self, alias: str | None, path: str | None, description: str | None) -> None:
        if alias is not None and path is not None:
            raise TypeError(f"Give {type(self).__name__} an alias or a path, not both.")
        self.alias = path if alias is None else alias
        self.description = description
        self.version: int | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.alias!r})"


class Input(Param):
    """A dataset to read."""

    def __init__(
        self, alias: str | None = None, *, description: str | None = None, path: str | None = None
    ) -> None:
        super().__init__(alias, path, description)


class Output(Param):
    """A dataset to write."""

    is_output = True

    def __init__(
        self, alias: str | None = None, *, description: str | None = None, path: str | None = None
    ) -> None:
        super().__init__(alias, path, description)
