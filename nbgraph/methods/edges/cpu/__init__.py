"""The CPU kernels of edge models. They share these terms:

- A *chunk* is a set of edges that share their negatives.
- A chunk is trained on two *sides*, one for each end. That end is the true *answer*, and the other is the *query*.
- A *push* is a negated gradient. A name such as `to_x` is the address at which the pushes on x are summed.
- A vector is passed as its address, an int. `floats` is its length, and `size` its bytes with the padding.
"""
