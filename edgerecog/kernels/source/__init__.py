"""The kernels, in numba. `edgerecog.kernels.compiler` compiles them when the package is built."""
