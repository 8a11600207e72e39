"""Generates the kernel that computes exact SHAP values, as path-dependent TreeSHAP defines them.

On the path to a leaf, let z be the share of training cover that passes all the splits on a feature,
and o be 1 if the row passes them and otherwise 0. With f = z * (1 - u) + o * u for each feature,
the leaf gives a feature

    value * the integral, over u from 0 to 1, of (the product of every f) * (o - z) / f.

That is a polynomial, so a few Gauss-Legendre points give it exactly. For each point, the kernel
visits a tree depth first. Entering a split, it passes the product down to the children, with the
feature's earlier f replaced by its new one. Leaving, it adds up what the children return, and gives
the feature the change that this split makes in (o - z) / f. So the cost is that of the splits times
half the depth, and all rows do the same work, in vectors.
"""

from collections.abc import Callable
from typing import Any

from cupola_adapters.kernel.llvm import BYTE, DOUBLE, WORD, Value
from cupola_adapters.kernel.rank_program import RankProgram
from cupola_adapters.kernel.rank_tables import BLOCK
from cupola_adapters.kernel.shap_tables import (
    POINT_FIELDS,
    SHARE_FIELDS,
    SPLIT_FIELDS,
    TREE_FIELDS,
)

ROWS_AT_ONCE = 8
"""The rows of `contributions` must be padded to a multiple of this."""
_BYTES_AT_ONCE = 32


class ShapProgram(RankProgram):
    """Emits the kernel for a model of one precision. Its own sums are always in doubles."""

    def __init__(self, real: Any) -> None:
        words = dict.fromkeys(["trees", "visits", "splits"], WORD)
        doubles = dict.fromkeys(["shares", "points", "products", "contributions"], DOUBLE)
        arrays = words | doubles | {"passes": BYTE}
        super().__init__(real, ["rows", "first_tree", "end_tree"], arrays)
        args = self.args
        args.passes[0] = self.constant(-1, BYTE).repeated(BLOCK)  # All rows reach the root.
        with (
            self.ranked_blocks() as (first_row, rows),
            self.loop(args.first_tree, args.end_tree) as number,
        ):
            tree = args.trees.record(number, TREE_FIELDS)
            with self.loop(tree.first_point, tree.end_point) as point:
                self._visit(tree, args.points.record(point, POINT_FIELDS), first_row, rows)

    def _visit(self, tree: Any, point: Any, first_row: Value, rows: Value) -> None:
        args = self.args
        with self.loop(0, rows, ROWS_AT_ONCE) as row:
            args.products[row] = point.weight.repeated(ROWS_AT_ONCE)
        with self.loop(tree.first_visit, tree.end_visit) as number:
            visit = args.visits[number]
            split = args.splits.record(visit >> 1, SPLIT_FIELDS)
            shares = args.shares.record(visit >> 1, SHARE_FIELDS)
            with self.when((visit & 1).equals(0)):
                self._mark_passing_rows(split, rows)
                self._enter(split, shares, point, rows)
            with self.when((visit & 1).equals(1)):
                self._leave(split, shares, point, first_row, rows)

    def _mark_passing_rows(self, split: Any, rows: Value) -> None:
        """Set o for both children: a row must also pass the earlier splits on the feature."""
        passes, width = self.args.passes, _BYTES_AT_ONCE
        mask, threshold = (x.to(BYTE).repeated(width) for x in (split.mask, split.threshold))
        none = self.constant(0, BYTE).repeated(width)
        with self.loop(0, rows, width) as row:
            goes_right = (self.args.lanes[split.lane + row, width] & mask) > threshold
            earlier = passes[split.earlier + row, width]
            passes[split.children + row] = goes_right.choose(none, earlier)
            passes[split.children + BLOCK + row] = goes_right.choose(earlier, none)

    def _enter(self, split: Any, shares: Any, point: Any, rows: Value) -> None:
        products = self.args.products
        undo = self.constant(1, DOUBLE) / (shares.earlier * point.rest + point.u)

        def factors(share: Value, value: Value) -> tuple[Value, Value, Value]:
            """Return them for rows that pass, that fail here, and that failed earlier."""
            failing = shares.earlier * share * point.rest
            return (failing + point.u) * undo * value, failing * undo * value, share * value

        left, right = (
            factors(shares.left, shares.left_value),
            factors(shares.right, shares.right_value),
        )
        with self.loop(0, rows, ROWS_AT_ONCE) as row:
            product, by_side = products[split.slot + row, ROWS_AT_ONCE], self._by_side(split, row)
            products[split.children + row] = product * by_side(*left)
            products[split.children + BLOCK + row] = product * by_side(right[1], right[0], right[2])

    def _leave(self, split: Any, shares: Any, point: Any, first_row: Value, rows: Value) -> None:
        args, one, zero = self.args, self.constant(1, DOUBLE), self.constant(0, DOUBLE)

        def effect(z: Value) -> Value:
            ratio: Value = (one - z) / (z * point.rest + point.u)
            return ratio

        earlier = effect(shares.earlier)
        failing = point.failing - earlier
        passing = [effect(shares.earlier * z) - earlier for z in (shares.left, shares.right)]
        total = args.contributions + (split.feature * args.rows + first_row)
        with self.loop(0, rows, ROWS_AT_ONCE) as row:
            left, right = (
                args.products[split.children + at + row, ROWS_AT_ONCE] for at in (0, BLOCK)
            )
            args.products[split.slot + row] = left + right
            by_side = self._by_side(split, row)
            change = left * by_side(passing[0], failing, zero) + right * by_side(
                failing, passing[1], zero
            )
            total[row] = total[row, ROWS_AT_ONCE] + change

    def _by_side(self, split: Any, row: Value) -> Callable[..., Value]:
        """Return what picks a number for each row: it passes to the left, the right or neither."""
        none = self.constant(0, BYTE).repeated(ROWS_AT_ONCE)
        is_left, is_right = (
            none > self.args.passes[split.children + at + row, ROWS_AT_ONCE] for at in (0, BLOCK)
        )

        def pick(*numbers: Value) -> Value:
            left, right, neither = (number.repeated(ROWS_AT_ONCE) for number in numbers)
            picked: Value = is_left.choose(left, is_right.choose(right, neither))
            return picked

        return pick
