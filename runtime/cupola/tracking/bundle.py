"""Packs the Cupola code that a model needs into a package of the model's own."""

from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from cupola.tracking import bundle_loader

# The layers from the adapters down. The import rules keep them from needing any other.
_FOR_BOOSTERS = (
    "cupola/__init__.py",
    "cupola/core/**/*.py",
    "cupola/data/**/*.py",
    "cupola/spark/**/*.py",
    "cupola/tracking/__init__.py",
    "cupola/tracking/served.py",
    "cupola_adapters/**/*.py",
    "palantir_models/**/*.py",
    "transforms/**/*.py",
)
# A user's adapter may also call `cupola.score`, or hold what `tune` returned.
_FOR_USERS_ADAPTERS = (
    *_FOR_BOOSTERS,
    "cupola/ml/**/*.py",
    "cupola/tracking/*.py",
    "palantir_models_serializers/**/*.py",
)


def write_bundle(parent: Path, is_booster: bool) -> Path:
    """Write the package in `parent`, and return its folder."""
    loader = Path(bundle_loader.__file__).read_bytes()
    archive = _archive(_FOR_BOOSTERS if is_booster else _FOR_USERS_ADAPTERS)
    package = parent / f"cupola_bundle_{sha256(loader + archive).hexdigest()[:16]}"
    package.mkdir()
    (package / "__init__.py").write_bytes(loader)
    (package / bundle_loader.ARCHIVE).write_bytes(archive)
    return package


@cache
def _archive(patterns: tuple[str, ...]) -> bytes:
    """Zip the source files, since an artifact store takes one request for each file."""
    files: dict[str, Path] = {}
    for pattern in patterns:
        spec = find_spec(pattern.partition("/")[0])
        root = Path(str(spec and spec.origin)).parents[1]
        files |= {file.relative_to(root).as_posix(): file for file in root.glob(pattern)}
    with ZipFile(buffer := BytesIO(), "w") as archive:
        for name, file in sorted(files.items()):
            archive.writestr(ZipInfo(name), file.read_bytes(), ZIP_DEFLATED)  # With a fixed date.
    return buffer.getvalue()
