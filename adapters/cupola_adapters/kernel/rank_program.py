"""Generates the step with which both kernels begin a block of rows.

Each value becomes its rank among its feature's cuts, and then a byte in each of its lanes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cupola_adapters.kernel.lanes import SIGN
from cupola_adapters.kernel.llvm import (
    BYTE,
    DOUBLE,
    FLOAT,
    INDEX,
    POINTER,
    WORD,
    Array,
    Function,
    Value,
    Variable,
)
from cupola_adapters.kernel.rank_tables import BLOCK, FAN, SOURCE_FIELDS

_COLUMN_FIELDS = ("address", "stride", "item_size")
_ROWS_AT_ONCE = 32
_UNROLLED = 4


class RankProgram(Function):
    """Emits the ranking of blocks, for a subclass whose own arguments follow the common ones."""

    def __init__(self, real: Any, integers: Sequence[str], arrays: dict[str, Any]) -> None:
        self._real = real
        common = {"sources": WORD, "cuts": real, "maps": BYTE, "columns": INDEX, "lanes": BYTE}
        super().__init__(["start", "stop", "source_count", *integers], common | arrays)

    @contextmanager
    def ranked_blocks(self) -> Iterator[tuple[Value, Value]]:
        """Run the context's code for each block, and yield its first row and number of rows."""
        args = self.args
        with self.loop(args.start, args.stop, BLOCK) as first_row:
            rest = args.stop - first_row
            rows = (rest > BLOCK).choose(self.constant(BLOCK), rest)
            with self.loop(0, args.source_count) as number:
                source = args.sources.record(number, SOURCE_FIELDS)
                values = self._read(source.feature, first_row, rows)
                self._fill_lanes(source, values, self._rank(source, values, rows), rows)
            yield first_row, rows

    def _read(self, feature: Value, first_row: Value, rows: Value) -> Array:
        """Load one feature's values in the model's precision, with zeros after the last row."""
        fields = self.args.columns + feature * len(_COLUMN_FIELDS)
        stride, item_size = fields[1], fields[2]
        column = Array(fields.of(POINTER)[0], BYTE) + first_row * stride
        values = self.local(self._real, BLOCK + _ROWS_AT_ONCE)
        in_vectors = stride.equals(item_size).choose(rows & -FAN, self.constant(0))
        for kind, size in ((FLOAT, 4), (DOUBLE, 8)):
            with self.when(item_size.equals(size)):
                with self.loop(0, in_vectors, FAN) as row:
                    values[row] = column.of(kind)[row, FAN].to(self._real)
                    # The processor follows only a few columns by itself.
                    column.of(kind).prefetch(row + BLOCK, FAN)
                with self.loop(in_vectors, rows) as row:
                    values[row] = (column + row * stride).of(kind)[0].to(self._real)
        values[rows] = self.constant(0, self._real).repeated(_ROWS_AT_ONCE)
        return values

    def _rank(self, source: Any, values: Array, rows: Value) -> Array:
        ranks, root = self.local(WORD, BLOCK), self.args.cuts + source.cuts
        counter = WORD if self._real == FLOAT else INDEX  # As wide as a comparison's result.
        with self.loop(0, rows, _ROWS_AT_ONCE) as row:
            below = Variable(self, self.constant(0, counter).repeated(_ROWS_AT_ONCE))
            with self.loop(0, source.root_cuts) as cut:
                is_above = values[row, _ROWS_AT_ONCE] >= root[cut].repeated(_ROWS_AT_ONCE)
                below.value += is_above.to(counter)
            ranks[row] = below.value.to(WORD)

        start, nodes = Variable(self, source.root_cuts), Variable(self, source.root_cuts + 1)
        with self.loop(1, source.levels):
            keys = root + start.value
            with self.unrolled_loop(rows, _UNROLLED) as group:
                for row in group:
                    node = ranks[row].to(INDEX)
                    is_above = values[row].repeated(FAN) >= keys[node * FAN, FAN]
                    ranks[row] = (node * (FAN + 1) + is_above.count_true()).to(WORD)
            start.value += nodes.value * FAN
            nodes.value *= FAN + 1
        return ranks

    def _fill_lanes(self, source: Any, values: Array, ranks: Array, rows: Value) -> None:
        args, missing, width = self.args, source.ranks - 1, _ROWS_AT_ONCE

        @contextmanager
        def each_lane() -> Iterator[tuple[Array, Array]]:
            with self.loop(source.first_lane, source.end_lane) as lane:
                byte_of = args.maps + (source.maps + (lane - source.first_lane) * source.ranks)
                yield byte_of, args.lanes + lane * BLOCK

        def is_number(row: Value) -> Value:
            return values[row, width].equals(values[row, width])

        with self.when(source.is_mapped.equals(0)), self.loop(0, rows, width) as row:
            plain = ranks[row, width].to(BYTE) ^ self.constant(SIGN, BYTE).repeated(width)
            has_value = is_number(row)
            with each_lane() as (byte_of, lane):
                lane[row] = has_value.choose(plain, byte_of[missing].repeated(width))
        with self.when(source.is_mapped > 0):
            with self.loop(0, rows, width) as row:
                last = missing.to(WORD).repeated(width)
                ranks[row] = is_number(row).choose(ranks[row, width], last)
            with each_lane() as (byte_of, lane), self.unrolled_loop(rows, _UNROLLED) as group:
                for row in group:
                    lane[row] = byte_of[ranks[row]]
