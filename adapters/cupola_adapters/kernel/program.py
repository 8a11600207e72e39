"""Generates the scoring kernel. For each block of rows, the kernel does this:

1. Rank: each value becomes a byte in each of its feature's lanes.
2. Sweep: every row starts at a tree's exit 0. Visiting splits, parents first, the rows that are at
   the split's `low` exit and pass its test move to its `middle`. That is four vector instructions
   a split for 32 or 64 rows, with no branch and no scattered load.
3. Walk: below the swept top of a large tree, the rows that are not yet at a leaf take a step each,
   until none is left.
4. Add: leaves are added in the trees' order and precision, so sums equal the library's own.
"""

from typing import Any

from cupola_adapters.kernel.llvm import BYTE, INDEX, POINTER, WORD, Array, Value, Variable
from cupola_adapters.kernel.rank_program import RankProgram
from cupola_adapters.kernel.rank_tables import BLOCK
from cupola_adapters.kernel.tables import GROUP, LEAF_BIT, NODE_FIELDS, STEP_FIELDS, TREE_FIELDS

_VECTOR = 64


class Program(RankProgram):
    """Emits the kernel for one precision. `is_masked` adds the mask that category splits need."""

    def __init__(self, real: Any, is_masked: bool) -> None:
        self._is_masked = is_masked
        words = dict.fromkeys(["trees", "steps", "exit_nodes", "nodes"], WORD)
        reals = dict.fromkeys(["exit_values", "leaf_values", "margins"], real)
        super().__init__(real, ["rows", "tree_count"], words | reals)
        args = self.args
        exits = self.local(BYTE, GROUP * BLOCK)
        leaves = self.local(POINTER, GROUP)
        walked_values = self.local(real, GROUP * BLOCK)

        with (
            self.ranked_blocks() as (first_row, rows),
            self.loop(0, args.tree_count, GROUP) as group,
        ):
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
        """Put each row's leaf in `values`, and point its exit there.

        No step waits for another or for a branch, so the processor overlaps their loads.
        """
        args = self.args
        test_at, children_at = NODE_FIELDS.index("test"), NODE_FIELDS.index("left")
        places, walkers = self.local(WORD, BLOCK), self.local(BYTE, BLOCK)
        count = Variable(self, self.constant(0))

        def move(row: Value, place: Value) -> None:
            places[row], walkers[count.value] = place, row.to(BYTE)
            count.value += (place >= 0).to(INDEX)

        with self.loop(0, rows) as row:
            move(row, (args.exit_nodes + tree.first_exit)[exits[row]])
        with self.repeat_while(lambda: count.value > 0):
            walking, count.value = count.value, self.constant(0)
            with self.loop(0, walking) as number:
                row = walkers[number].to(INDEX)
                node = args.nodes + places[row]
                byte, test = (args.lanes + row)[node[0]], (node + test_at).of(BYTE)
                goes_right = (byte & test[1] if self._is_masked else byte) > test[0]
                move(row, (node + children_at)[goes_right])
        with self.loop(0, rows) as row:
            values[row] = args.leaf_values[places[row] & (LEAF_BIT - 1)]
        exits[0] = self.sequence(BLOCK, BYTE)

    def _add(self, exits: Array, leaves: Array, margins: Array, rows: Value) -> None:
        values = [Array(leaves[member], self._real) for member in range(GROUP)]
        with self.loop(0, rows) as row:
            total = margins[row]
            for member in range(GROUP):
                total += values[member][(exits + member * BLOCK)[row]]
            margins[row] = total
