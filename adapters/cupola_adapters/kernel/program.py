"""Generates the scoring kernel. For each block of rows, the kernel does this:

1. Rank: each value becomes its rank among its feature's cuts, then a byte in each of its lanes.
2. Sweep: every row starts at a tree's exit 0. Visiting splits, parents first, the rows that are at
   the split's `low` exit and pass its test move to its `middle`. That is four vector instructions
   a split for 32 or 64 rows, with no branch and no scattered load.
3. Walk: below the swept top of a large tree, rows step from node to node, several at a time.
4. Add: leaves are added in the trees' order and precision, so sums equal the library's own.
"""

from functools import reduce
from operator import or_
from typing import Any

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
from cupola_adapters.kernel.tables import (
    BLOCK,
    FAN,
    GROUP,
    NODE_FIELDS,
    SOURCE_FIELDS,
    STEP_FIELDS,
    TREE_FIELDS,
)

INTEGERS = ("start", "stop", "rows", "source_count", "tree_count")
COLUMN_FIELDS = ("address", "stride", "item_size")

_VECTOR = 64
_WALKERS = 8
_UNROLLED = 4


def array_types(real: Any) -> dict[str, Any]:
    """Return the element type of each array that the kernel takes, in argument order."""
    words = dict.fromkeys(["sources", "trees", "steps", "exit_nodes", "nodes"], WORD)
    reals = dict.fromkeys(["cuts", "exit_values", "node_values", "margins"], real)
    return words | reals | {"columns": INDEX, "maps": BYTE, "lanes": BYTE}


class Program(Function):
    """Emits the kernel for one precision. `is_masked` adds the mask that category splits need."""

    def __init__(self, in_doubles: bool, is_masked: bool) -> None:
        self._real = DOUBLE if in_doubles else FLOAT
        self._is_masked = is_masked
        super().__init__(INTEGERS, array_types(self._real))
        args = self.args
        exits = self.local(BYTE, GROUP * BLOCK)
        leaves = self.local(POINTER, GROUP)
        walked_values = self.local(self._real, GROUP * BLOCK)

        with self.loop(args.start, args.stop, BLOCK) as first_row:
            rest = args.stop - first_row
            rows = (rest > BLOCK).choose(self.constant(BLOCK), rest)
            with self.loop(0, args.source_count) as number:
                self._rank(args.sources.record(number, SOURCE_FIELDS), first_row, rows)
            with self.loop(0, args.tree_count, GROUP) as group:
                with self.loop(0, GROUP) as member:
                    tree = args.trees.record(group + member, TREE_FIELDS)
                    own_exits, own_values = exits + member * BLOCK, walked_values + member * BLOCK
                    self._sweep(tree, own_exits)
                    leaves[member] = (args.exit_values + tree.first_exit).address
                    with self.when(tree.is_walked > 0):
                        self._walk(tree, own_exits, own_values, rows)
                        leaves[member] = own_values.address
                output = args.trees.record(group, TREE_FIELDS).output
                self._add(exits, leaves, args.margins + (output * args.rows + first_row), rows)

    def _rank(self, source: Any, first_row: Value, rows: Value) -> None:
        args = self.args
        values, ranks = self._read(source.feature, first_row, rows), self.local(WORD, BLOCK)

        def count(keys: Array, row: Value) -> Value:
            return (values[row].repeated(FAN) >= keys[0, FAN]).count_true()

        top = args.cuts + source.cuts
        with self.loop(0, rows, _UNROLLED) as first:
            for row in (first + i for i in range(_UNROLLED)):
                ranks[row] = count(top, row).to(WORD)
        level = Variable(self, self.constant(1))  # The number of the level's first node.
        with self.loop(1, source.levels):
            keys = top + level.value * FAN
            with self.loop(0, rows, _UNROLLED) as first:
                for row in (first + i for i in range(_UNROLLED)):
                    node = ranks[row].to(INDEX)
                    ranks[row] = (node * (FAN + 1) + count(keys + node * FAN, row)).to(WORD)
            level.value = level.value * (FAN + 1) + 1
        missing = (source.ranks - 1).to(WORD).repeated(FAN)
        with self.loop(0, rows, FAN) as row:
            is_number = values[row, FAN].equals(values[row, FAN])
            ranks[row] = is_number.choose(ranks[row, FAN], missing)

        with self.loop(source.first_lane, source.end_lane) as lane:
            byte_of = args.maps + (source.maps + (lane - source.first_lane) * source.ranks)
            bytes_out = args.lanes + lane * BLOCK
            with self.loop(0, rows, _UNROLLED) as first:
                for row in (first + i for i in range(_UNROLLED)):
                    bytes_out[row] = byte_of[ranks[row]]

    def _read(self, feature: Value, first_row: Value, rows: Value) -> Array:
        """Load one feature's values in the model's precision, with zeros after the last row."""
        fields = self.args.columns + feature * len(COLUMN_FIELDS)
        stride, item_size = fields[1], fields[2]
        column = Array(fields.of(POINTER)[0], BYTE) + first_row * stride
        values = self.local(self._real, BLOCK + FAN)
        for kind, size in ((FLOAT, 4), (DOUBLE, 8)):
            with self.when(item_size.equals(size)), self.loop(0, rows) as row:
                values[row] = (column + row * stride).of(kind)[0].to(self._real)
        values[rows] = self.constant(0, self._real).repeated(FAN)
        return values

    def _sweep(self, tree: Any, exits: Array) -> None:
        starts = range(0, BLOCK, _VECTOR)
        places = [Variable(self, self.constant(0, BYTE).repeated(_VECTOR)) for _ in starts]
        with self.loop(tree.first_step, tree.end_step) as number:
            step = self.args.steps.record(number, STEP_FIELDS)
            threshold, mask, low, middle = (
                field.to(WORD).repeated(_VECTOR // 4).as_bytes()
                for field in (step.threshold, step.mask, step.low, step.middle)
            )
            for start, place in zip(starts, places, strict=True):
                byte = (self.args.lanes + step.lane)[start, _VECTOR]
                goes_right = (byte & mask if self._is_masked else byte) > threshold
                place.value = (goes_right & place.value.equals(low)).choose(middle, place.value)
        for start, place in zip(starts, places, strict=True):
            exits[start] = place.value

    def _walk(self, tree: Any, exits: Array, values: Array, rows: Value) -> None:
        """Put each row's leaf in `values`, and point its exit there."""
        args = self.args
        exit_nodes = args.exit_nodes + tree.first_exit
        test_at, children_at = NODE_FIELDS.index("test"), NODE_FIELDS.index("left")
        with self.loop(0, rows, _WALKERS) as first:
            places = [
                Variable(self, exit_nodes[exits[first + i]].to(INDEX)) for i in range(_WALKERS)
            ]
            # A leaf is its own child, and reads lane 0.
            with self.repeat_while(lambda: reduce(or_, (args.nodes[p.value] for p in places)) > 0):
                for i, place in enumerate(places):
                    node = args.nodes + place.value
                    byte = (args.lanes + first + i)[node[0]]
                    test = (node + test_at).of(BYTE)
                    goes_right = (byte & test[1]) > test[0]
                    place.value = (node + children_at)[goes_right].to(INDEX)
            for i, place in enumerate(places):
                values[first + i] = args.node_values[place.value >> 2]
                exits[first + i] = (first + i).to(BYTE)

    def _add(self, exits: Array, leaves: Array, margins: Array, rows: Value) -> None:
        values = [Array(leaves[member], self._real) for member in range(GROUP)]
        with self.loop(0, rows) as row:
            total = margins[row]
            for member in range(GROUP):
                total += values[member][(exits + member * BLOCK)[row]]
            margins[row] = total
