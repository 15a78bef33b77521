"""What runs on Spark's executors. It is shipped by value with the kernel, so they need only numpy and pyarrow."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from regpipe.linear.kernel import Array, Forms, cross_products

Task = Callable[[Iterator[Any]], Iterator[Any]]


def _array(batch: Any, name: str) -> Array:
    return np.asarray(batch[name].to_numpy(zero_copy_only=False))


def projecting(forms: Forms, features: Sequence[str]) -> Task:
    """Adds the forms' outputs to each batch."""

    def task(batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            cell = batch["cell_id"].fill_null(0).to_numpy() if len(forms.matrices) > 1 else None
            values = forms.evaluate([_array(batch, name) for name in features], cell, batch.num_rows)
            names = [*batch.schema.names, *(output.name for output in forms.outputs)]
            yield pa.record_batch([*batch.columns, *map(pa.array, values)], names)

    return task


def summing(is_one: Sequence[bool], shift: Array | None, n_cells: int, tallies: Sequence[str], n_groups: int) -> Task:
    """Turns a partition into one row: its number, its sums of products by cell, and its tallies by group."""

    def task(batches: Iterator[Any]) -> Iterator[Any]:
        upper = np.triu_indices(len(is_one))
        products, totals, chunk = np.zeros((n_cells, len(upper[0]))), np.zeros((n_groups, len(tallies))), None
        for batch in filter(len, batches):
            chunk = batch["chunk"][0].as_py()
            for index, name in enumerate(tallies):
                totals[:, index] += np.bincount(_array(batch, "group_id"), np.nan_to_num(_array(batch, name)), n_groups)
            used = batch if batch["counts"].true_count == len(batch) else batch.filter(batch["counts"])
            entries = used["entries"].flatten().to_numpy(zero_copy_only=False)
            sent = iter(entries.reshape(len(used), is_one.count(False)).T)
            columns = [1.0 if one else next(sent) for one in is_one]
            root = _array(used, "root") if "root" in used.schema.names else None
            cells, sums = cross_products(
                columns, _array(used, "cell_id") if n_cells > 1 else None, len(used), shift, root
            )
            products[cells] += sums[:, upper[0], upper[1]]
        if chunk is not None:
            yield pa.record_batch(
                {
                    "chunk": pa.array([chunk], pa.int32()),
                    "products": [products.tobytes()],
                    "totals": [totals.tobytes()],
                }
            )

    return task
