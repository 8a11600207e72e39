"""Foundry's file that ties a dataset's paths to its RID."""

from pathlib import Path

from cupola.core.errors import CupolaError


class Shrinkwrap:
    """Every name of a dataset leads to the path that the file gives it."""

    def __init__(self, repository: Path | None = None) -> None:
        self._paths: dict[str, str] = {}
        self.rids: dict[str, str] = {}
        if not repository or not (file := repository / "transforms-shrinkwrap.yml").is_file():
            return
        import yaml

        try:
            for entry in (yaml.safe_load(file.read_bytes()) or {}).get("mappings") or ():
                names = [entry[key] for key in ("rid", "path", "alias") if entry.get(key)]
                path = self._paths.get(names[0]) or entry.get("path") or names[-1]
                self._paths |= dict.fromkeys(names, path)
                self.rids[path] = entry.get("rid")
        except (yaml.YAMLError, AttributeError, TypeError, IndexError) as error:
            raise CupolaError(f"Cannot read {file}: {error}. Restore it from Foundry.") from error

    def path_of(self, name: str) -> str:
        return self._paths.get(name, name)
