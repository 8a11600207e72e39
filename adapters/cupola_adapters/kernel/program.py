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
_UNROLLED = 8
_NODES_FETCHED_PER_STEP = 8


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
                with self.when(tree.is_walked.equals(0)):
                    self._sweep(tree, own_exits)
                    leaves[member] = (args.exit_values + tree.first_exit).address
                with self.when(tree.is_walked > 0):
                    self._sweep(tree, own_exits, before_walk=True)
                    self._walk(tree, own_exits, own_values, rows)
                    leaves[member] = own_values.address
            output = args.trees.record(group, TREE_FIELDS).output
            self._add(exits, leaves, args.margins + (output * args.rows + first_row), rows)

    def _sweep(self, tree: Any, exits: Array, before_walk: bool = False) -> None:
        starts = range(0, BLOCK, _VECTOR)
        places = [Variable(self, self.constant(0, BYTE).repeated(_VECTOR)) for _ in starts]
        with self.loop(tree.first_step, tree.end_step) as number:
            step = self.args.steps.record(number, STEP_FIELDS)
            if before_walk:  # Sweeping leaves the memory idle, and walking would wait for it.
                fetched = (number - tree.first_step) * _NODES_FETCHED_PER_STEP
                self.args.nodes.prefetch(
                    (tree.first_node + fetched) * len(NODE_FIELDS),
                    _NODES_FETCHED_PER_STEP * len(NODE_FIELDS),
                )
                self.args.leaf_values.prefetch(tree.first_leaf + fetched, _NODES_FETCHED_PER_STEP)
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
        walkers, places, last_places = (self.local(WORD, BLOCK + _UNROLLED) for _ in range(3))
        walkers[0], count = self.sequence(BLOCK, WORD), Variable(self, rows)
        with self.unrolled_loop(rows, _UNROLLED) as group:
            for row in group:
                places[row] = (args.exit_nodes + tree.first_exit)[exits[row]]
        with self.repeat_while(lambda: count.value > 0):
            self._drop_arrived(walkers, places, last_places, count)
            walkers[count.value] = places[count.value] = self.constant(0, WORD).repeated(_UNROLLED)
            with self.unrolled_loop(count.value, _UNROLLED) as group:
                for number in group:
                    node = args.nodes + places[number]
                    byte, test = (args.lanes + walkers[number])[node[0]], (node + test_at).of(BYTE)
                    goes_right = (byte & test[1] if self._is_masked else byte) > test[0]
                    places[number] = (node + children_at)[goes_right]
        last_places[rows] = self.constant(0, WORD).repeated(_UNROLLED)
        with self.unrolled_loop(rows, _UNROLLED) as group:
            for row in group:
                values[row] = args.leaf_values[last_places[row] & (LEAF_BIT - 1)]
        exits[0] = self.sequence(BLOCK, BYTE)

    def _drop_arrived(
        self, walkers: Array, places: Array, last_places: Array, count: Variable
    ) -> None:
        """Note each walking row's place, and keep those that are not at a leaf."""
        walking, count.value = count.value, self.constant(0)
        walkers[walking] = self.constant(BLOCK, WORD).repeated(_UNROLLED)
        places[walking] = self.constant(LEAF_BIT, WORD).repeated(_UNROLLED)
        with self.unrolled_loop(walking, _UNROLLED) as group:
            # Loads come first, since on some machines they wait for earlier stores' addresses.
            for row, place in [(walkers[number], places[number]) for number in group]:
                walkers[count.value] = row
                places[count.value] = last_places[row] = place
                count.value += (place >= 0).to(INDEX)

    def _add(self, exits: Array, leaves: Array, margins: Array, rows: Value) -> None:
        values = [Array(leaves[member], self._real) for member in range(GROUP)]
        with self.loop(0, rows) as row:
            total = margins[row]
            for member in range(GROUP):
                total += values[member][(exits + member * BLOCK)[row]]
            margins[row] = total
