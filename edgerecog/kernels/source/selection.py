"""Top-k selection by counting ranks, which vectorizes and suits arrays of up to a few thousand values."""

from edgerecog.arrays import Float32Array, Int32Array
from edgerecog.kernels.source.intrinsics import i32, inline_function


@inline_function
def select_largest(values: Float32Array, indices: Int32Array) -> None:
    """Fill `indices` with those of the largest `values`, in descending order. Ties keep their order."""
    for rank in range(len(indices)):
        indices[rank] = 0  # Keeps every index valid if a value is not a number.
    for i in range(len(values)):
        value = values[i]
        rank = i32(0)
        for j in range(len(values)):
            rank = i32(rank + i32((values[j] > value) | ((values[j] == value) & (i32(j) < i32(i)))))
        if rank < len(indices):
            indices[rank] = i
