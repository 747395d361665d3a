"""Loads the compiled kernels for this CPU and validates each call against the kernel's signature."""

import ctypes
import json
import os
import platform
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from edgerecog.errors import KernelError
from edgerecog.kernels.variants import VARIANTS, Variant

if TYPE_CHECKING:  # The sources import numba, which is a build dependency only.
    from edgerecog.kernels.source import (
        alignment,
        colors,
        descriptor,
        edges,
        fitting,
        hausdorff,
        histogram,
        pairwise,
        proximity_map,
        segment_arrays,
        strips,
        weights,
    )

COMPILED_DIRECTORY = Path(__file__).parent / "compiled"
C_TYPES = {"int64": ctypes.c_int64, "float32": ctypes.c_float, "void": None}
# Bits of `ndarray.flags.num`, as NumPy's C API defines them.
READABLE_FLAGS = 0x101  # NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED
WRITABLE_FLAGS = READABLE_FLAGS | 0x400  # NPY_ARRAY_WRITEABLE
MAX_CACHED_LAYOUTS = 64
ArrayAddress = ctypes.c_char * 0  # ctypes passes an array of any length as its address.


def list_usable_variants() -> list[Variant]:
    """Return the variants that this CPU can run, fastest first."""
    variants = VARIANTS.get(platform.machine(), ())
    return [
        variant for variant in variants if all(__cpu_features__[name] for name in variant.required_features)
    ]


def select_variant() -> Variant:
    """Return the variant that EDGERECOG_KERNELS names or, if it is unset, the fastest usable one.

    Raises `KernelError` if this CPU can run no variant, or not the requested one.
    """
    usable_variants = list_usable_variants()
    if not usable_variants:
        raise KernelError(f"no kernels for this {platform.machine()} CPU; use a 64-bit ARM or x86 system")
    requested_name = os.environ.get("EDGERECOG_KERNELS")
    for variant in usable_variants:
        if requested_name in (None, variant.name):
            return variant
    usable_names = ", ".join(variant.name for variant in usable_variants)
    raise KernelError(f"EDGERECOG_KERNELS is {requested_name!r}, but this CPU runs only {usable_names}")


class Kernel:
    """One compiled function. It takes positional arguments only and runs without the GIL.

    `result`, `parameters` and `sizes` are the signature from `compiler.extract_signature`.
    """

    def __init__(
        self, function: Any, result: str, parameters: list[dict[str, Any]], sizes: list[str]
    ) -> None:
        parameter_types = [
            ctypes.c_void_p if parameter["shape"] else C_TYPES[parameter["dtype"]] for parameter in parameters
        ]
        function.argtypes = parameter_types + [ctypes.c_int64] * len(sizes)
        function.restype = C_TYPES[result]
        self._function = function
        self._parameter_count = len(parameters)
        self._array_parameters = [parameter for parameter in parameters if parameter["shape"]]
        self._array_indices = [index for index, parameter in enumerate(parameters) if parameter["shape"]]
        # Validation costs more than a short kernel, and most calls repeat the layouts of an earlier one.
        self._get_sizes = lru_cache(MAX_CACHED_LAYOUTS)(self._validate_layouts)

    def __call__(self, *arguments: Any) -> Any:
        """Run the kernel. Raises `TypeError` for an array of the wrong dtype, shape or memory layout."""
        if len(arguments) != self._parameter_count:
            raise TypeError(
                f"{self._function.__name__} takes {self._parameter_count} arguments, got {len(arguments)}"
            )
        c_arguments = list(arguments)
        layouts = []
        for index in self._array_indices:
            array = arguments[index]
            flags = array.flags.num
            layouts.append((array.dtype, array.shape, flags))
            # `from_buffer` is several times faster than `ctypes.data`, but needs a writable array.
            is_writable = flags & WRITABLE_FLAGS == WRITABLE_FLAGS
            c_arguments[index] = ArrayAddress.from_buffer(array) if is_writable else array.ctypes.data
        return self._function(*c_arguments, *self._get_sizes(*layouts))

    def _validate_layouts(self, *layouts: tuple[np.dtype[Any], tuple[int, ...], int]) -> tuple[int, ...]:
        """Return the named sizes, given the dtype, shape and flags of each array argument."""
        named_sizes: dict[str, int] = {}
        for parameter, (dtype, shape, flags) in zip(self._array_parameters, layouts, strict=True):
            # The first array that has a named dimension defines its size.
            expected_shape = tuple(
                dimension if isinstance(dimension, int) else named_sizes.setdefault(dimension, size)
                for dimension, size in zip(parameter["shape"], shape, strict=False)
            )
            required_flags = WRITABLE_FLAGS if parameter["out"] else READABLE_FLAGS
            has_valid_shape = len(shape) == len(parameter["shape"]) and shape == expected_shape
            if dtype != parameter["dtype"] or not has_valid_shape or flags & required_flags != required_flags:
                requirement = "writable contiguous" if parameter["out"] else "contiguous"
                raise TypeError(
                    f"{self._function.__name__}: {parameter['name']} must be a {requirement} "
                    f"{parameter['dtype']} array of shape {parameter['shape']} with {named_sizes}, "
                    f"got {dtype} {shape}"
                )
        return tuple(named_sizes.values())


class Library:
    """The kernels of one variant, as attributes. Raises `KernelError` if the library cannot be loaded."""

    def __init__(self, variant: Variant, directory: Path = COMPILED_DIRECTORY) -> None:
        try:
            shared_library = ctypes.CDLL(str(directory / variant.file_name))
        except OSError as error:
            raise KernelError(f"cannot load the compiled kernels ({error}); reinstall edgerecog") from error
        self.variant = variant
        signatures_address = ctypes.addressof(ctypes.c_char.in_dll(shared_library, "signatures"))
        for name, signature in json.loads(ctypes.string_at(signatures_address)).items():
            setattr(self, name, Kernel(shared_library[name], **signature))

    if TYPE_CHECKING:
        # A type checker sees each kernel's source function, and rejects a name that is not listed here.
        compute_redness = staticmethod(colors.compute_redness)
        sum_mirrored_products = staticmethod(colors.sum_mirrored_products)
        encode_color_features = staticmethod(colors.encode_color_features)
        convert_to_opponent_colors = staticmethod(edges.convert_to_opponent_colors)
        detect_edges = staticmethod(edges.detect_edges)
        link_edges = staticmethod(fitting.link_edges)
        split_chains = staticmethod(fitting.split_chains)
        fit_strips = staticmethod(strips.fit_strips)
        measure_segments = staticmethod(weights.measure_segments)
        compute_segment_density = staticmethod(weights.compute_segment_density)
        build_segment_array = staticmethod(segment_arrays.build_segment_array)
        extract_subsegments = staticmethod(segment_arrays.extract_subsegments)
        compute_plate_histogram = staticmethod(histogram.compute_plate_histogram)
        compute_bhattacharyya_sums = staticmethod(histogram.compute_bhattacharyya_sums)
        find_similar_histograms = staticmethod(histogram.find_similar_histograms)
        compute_pairwise_histograms = staticmethod(pairwise.compute_pairwise_histograms)
        pack_descriptor = staticmethod(descriptor.pack_descriptor)
        prepare_query = staticmethod(proximity_map.prepare_query)
        search_grid = staticmethod(alignment.search_grid)
        align_descriptors = staticmethod(alignment.align_descriptors)
        find_nearest_segments = staticmethod(hausdorff.find_nearest_segments)
        compute_directed_distance = staticmethod(hausdorff.compute_directed_distance)
        combine_directed_distances = staticmethod(hausdorff.combine_directed_distances)
        compute_lhd_batch = staticmethod(hausdorff.compute_lhd_batch)
    else:

        def __getattr__(self, name: str) -> Callable[..., Any]:
            raise KernelError(
                f"the compiled kernels lack {name}, so they are out of date; reinstall edgerecog"
            )


@cache
def load_kernels() -> Library:
    """Return the library of the selected variant, loading it on the first call."""
    return Library(select_variant())
