"""Decides which JSON values become structs, maps, arrays or text."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from cupola.fileio.formats.json_values import ABSENT, Kind, Level, Parser, Positions
from cupola.fileio.source import MAX_COLUMNS, Notes, check_width, from_numpy, untyped

_MAX_SPARSE_STRUCT_KEYS = 200
_MIN_STRUCT_FILL = 0.1
_NESTED = {Kind.OBJECT, Kind.ARRAY}


class Shape:
    """Records the kinds of value seen at one place in the rows.

    `stored` is their type in the dataset that is appended to, if there is one.
    """

    def __init__(self, path: str, stored: pa.DataType | None = None) -> None:
        self.path, self._stored = path, stored
        self.kinds: set[Kind] = set()
        self.keys: dict[str, Shape] = {}
        self.items: Shape | None = None
        """The items of arrays, or the values of objects that are read as maps."""
        self._object_count = self._member_count = 0

    def observe(self, level: Level, at: Positions) -> None:
        """Widen the shape, so that it also fits these values."""
        kinds = level.kinds[at]
        self.kinds |= set(map(Kind, np.flatnonzero(np.bincount(kinds)).tolist())) - {Kind.NULL}
        if not level.inner or self.kinds not in ({Kind.OBJECT}, {Kind.ARRAY}):
            return
        if self.kinds == {Kind.OBJECT} and not self.items:
            members = level.members_by_key(at)
            self._object_count += int(np.count_nonzero(kinds))
            self._member_count += sum(len(owners) for owners, _ in members.values())
            if not self._is_map(key_count := len(self.keys.keys() | members.keys())):
                check_width(key_count, f"Column {self.path!r}" if self.path else "The table")
                for key, (_, positions) in members.items():
                    self._child(key).observe(level.inner, positions)
                return
        self._pooled().observe(level.inner, level.members(at)[1])

    def field(self, name: str, notes: Notes, is_nested: bool = True) -> pa.Field:
        """Return the Arrow field that fits every value seen, noting any surprising choice."""
        if not self.kinds and self._stored is not None:
            return pa.field(name, self._stored)
        if self.kinds == {Kind.OBJECT} and self.items:
            notes.add(f"Column {self.path!r} has many different keys, so it is stored as a map.")
            return pa.field(name, pa.map_(pa.string(), self.items.field("value", notes)))
        if self.kinds == {Kind.OBJECT} and self.keys:
            return pa.field(name, pa.struct(s.field(key, notes) for key, s in self.keys.items()))
        if self.kinds == {Kind.ARRAY} and self.items:
            return pa.field(name, pa.list_(self.items.field("element", notes)))
        if self.kinds & _NESTED:
            notes.add(f"Column {self.path!r} has no one shape, so it is stored as JSON text.")
        elif self.kinds - {Kind.STRING}:
            return untyped(name, "literals")
        elif not is_nested:
            return untyped(name, "strings")
        return pa.field(name, pa.string())

    def leaves(self) -> Iterator[Shape]:
        """Yield the shapes at or under this one whose values are read as text."""
        if self._is_text:
            yield self
        else:
            for inner in [self.items] if self.items else self.keys.values():
                yield from inner.leaves()

    @property
    def may_store_numbers_as_text(self) -> bool:
        """Tell whether numbers here may be stored as text, alongside values of other kinds."""
        return bool(self.kinds & _NESTED) or self.kinds > {Kind.NUMBER}

    def array(
        self, level: Level | None, at: Positions, kind: pa.DataType, parser: Parser
    ) -> pa.Array:
        """Return these values in the type that `field` gave."""
        if not level or (is_null := level.kinds[at] == Kind.NULL).all():
            return pa.nulls(len(at), kind)
        if self._is_text:
            return level.take(at) if self.kinds & _NESTED else parser.unquoted(level.take(at))
        mask = from_numpy(at, ~is_null).is_null()
        if not self.items:
            columns = self.columns(level, at, list(kind), parser)
            return pa.StructArray.from_arrays(columns, fields=list(kind), mask=mask)
        counts, members = level.members(at)
        offsets = from_numpy(np.append(0, counts.cumsum()).astype(np.int32))
        if self.kinds == {Kind.ARRAY}:
            items = self.items.array(level.inner, members, kind.value_type, parser)
            return pa.ListArray.from_arrays(offsets, items, kind, mask=mask)
        items = self.items.array(level.inner, members, kind.item_type, parser)
        keys = level.keys.take(from_numpy(level.key_numbers[members]))
        return pa.MapArray.from_arrays(offsets, keys, items, kind, mask=mask)

    def columns(
        self, level: Level, at: Positions, fields: list[pa.Field], parser: Parser
    ) -> list[pa.Array]:
        """Return one array for each key of these objects."""
        members, columns = level.members_by_key(at), []
        for field in fields:
            if field.name not in members:
                columns.append(pa.nulls(len(at), field.type))
                continue
            owners, found = members[field.name]
            positions = np.full(len(at), ABSENT)
            positions[owners] = found
            columns.append(self.keys[field.name].array(level.inner, positions, field.type, parser))
        return columns

    @property
    def _is_text(self) -> bool:
        return self.kinds not in ({Kind.OBJECT}, {Kind.ARRAY}) or not (self.items or self.keys)

    def _is_map(self, key_count: int) -> bool:
        """Tell whether the keys are data, such as ids. A struct would cost rows times keys."""
        if not self.path:
            return False
        if self._stored is not None:
            return bool(pa.types.is_map(self._stored))
        is_sparse = self._member_count < _MIN_STRUCT_FILL * key_count * self._object_count
        return key_count > (_MAX_SPARSE_STRUCT_KEYS if is_sparse else MAX_COLUMNS)

    def _child(self, key: str) -> Shape:
        if key not in self.keys:
            stored = self._stored
            is_stored = isinstance(stored, pa.StructType) and stored.get_field_index(key) >= 0
            kind = stored.field(key).type if stored is not None and is_stored else None
            self.keys[key] = Shape(f"{self.path}.{key}" if self.path else key or '""', kind)
        return self.keys[key]

    def _pooled(self) -> Shape:
        """Return the one shape of all members, which takes in those kept by key so far."""
        if not self.items:
            stored = getattr(self._stored, "item_type", getattr(self._stored, "value_type", None))
            self.items = Shape(self.path, stored)
        for shape in self.keys.values():
            self.items._merge(shape)
        self.keys = {}
        return self.items

    def _merge(self, other: Shape) -> None:
        self.kinds |= other.kinds
        self._object_count += other._object_count
        self._member_count += other._member_count
        for key, shape in other.keys.items():
            self._child(key)._merge(shape)
        if self.items or other.items or (self.keys and self._is_map(len(self.keys))):
            self._pooled()._merge(other.items or Shape(self.path))
