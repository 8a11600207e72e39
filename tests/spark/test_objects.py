"""Objects in the rows of a frame."""

import numpy as np
import pyarrow as pa
import pytest

from cupola.spark.objects import pack, unpack


def test_objects_of_any_size_survive_any_order_and_batching_of_their_rows():
    random = np.random.default_rng(0)
    sizes = [0, 1, *range((1 << 14) - 20, (1 << 14) + 1), (1 << 24) + 5]
    given = {key: random.bytes(size) for key, size in enumerate(sizes)}
    rows = pa.Table.from_batches(pack(given.items()))
    shuffled = rows.take(random.permutation(len(rows)))
    assert dict(unpack(shuffled.to_batches(100))) == given
    with pytest.raises(ValueError, match="another partition"):
        list(unpack(rows[:-1].to_batches()))
