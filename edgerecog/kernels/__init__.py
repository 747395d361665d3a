"""The numba kernels in `source/`, their ahead-of-time compiler, and the loader of the compiled libraries.

At run time only `layout`, `library` and `variants` are imported; they do not need numba.
"""
