"""The kernel loader: variant selection, argument validation, and static typing of kernel calls."""

import inspect
import re
import subprocess
import sys
import threading

import numpy as np
import pytest

from edgerecog.errors import KernelError
from edgerecog.kernels import layout, library
from edgerecog.kernels.library import Library, load_kernels, select_variant
from edgerecog.matching.alignment import DEFAULT_ALIGNER, Query
from edgerecog.matching.scoring import Tuning

HISTOGRAMS = np.ones((4, 6), np.uint8)
QUERY = np.ones(6, np.uint8)
SUMS = np.zeros(4, np.int32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((HISTOGRAMS.astype(np.int8), QUERY, SUMS), "histograms"),
        ((HISTOGRAMS, QUERY[:5], SUMS), "query"),
        ((HISTOGRAMS[:, ::2], QUERY[:3], SUMS), "histograms"),
        ((HISTOGRAMS, QUERY, SUMS[:, None]), "sums"),
        ((HISTOGRAMS, QUERY, np.frombuffer(bytes(16), np.int32)), "sums must be a writable"),
    ],
)
def test_kernel_call_with_invalid_array_raises_type_error(arguments, message):
    with pytest.raises(TypeError, match=message):
        load_kernels().compute_bhattacharyya_sums(*arguments)


def test_library_type_declarations_match_exported_kernels():
    declarations = re.findall(r"(\w+) = staticmethod\(\w+\.(\w+)\)", inspect.getsource(Library))
    exported_names = set(vars(load_kernels())) - {"variant"}
    assert set(declarations) == {(kernel_name, kernel_name) for kernel_name in exported_names}


def test_library_with_missing_file_raises_kernel_error(tmp_path):
    with pytest.raises(KernelError, match=r"kernels-.*reinstall edgerecog"):
        Library(select_variant(), tmp_path)


@pytest.mark.parametrize(
    ("cpu_features", "expected_name"), [({"ASIMD"}, "neon"), ({"ASIMD", "ASIMDDP"}, "dotprod")]
)
def test_select_variant_returns_fastest_supported_variant(monkeypatch, cpu_features, expected_name):
    monkeypatch.delenv("EDGERECOG_KERNELS", raising=False)
    monkeypatch.setattr(library.platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(
        library, "__cpu_features__", {feature: feature in cpu_features for feature in ("ASIMD", "ASIMDDP")}
    )
    assert select_variant().name == expected_name


def test_select_variant_on_32_bit_system_raises_kernel_error(monkeypatch):
    monkeypatch.setattr(library.platform, "machine", lambda: "armv7l")
    with pytest.raises(KernelError, match="64-bit"):
        select_variant()


def test_kernel_call_releases_gil():
    segment_count = 12_000
    segments = np.ones((layout.SEGMENT_ATTRIBUTES, segment_count), np.float32)
    density = np.zeros(segment_count, np.float32)
    worker = threading.Thread(target=load_kernels().compute_segment_density, args=(segments, 5, density))
    saw_partial_result = False
    worker.start()
    while worker.is_alive() and not saw_partial_result:
        saw_partial_result = density[0] != 0 and density[-1] == 0
    worker.join()
    assert saw_partial_result


def test_recognizer_does_not_import_numba():
    program = "import sys, edgerecog as e; e.Recognizer(e.Gallery()); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "edgerecog.kernels.library" in modules
    assert not {"numba", "llvmlite"} & set(modules)


@pytest.mark.parametrize("seed", range(20))
def test_matching_arbitrary_descriptor_bytes_gives_finite_scores(seed):
    rng = np.random.default_rng(seed)
    descriptors = rng.integers(256, size=(4, layout.DESCRIPTOR_BYTES), dtype=np.uint8)
    descriptors[1] = 0
    descriptors[2] = 255
    descriptors[3] = descriptors[3] // 128 * 255
    for descriptor in descriptors:
        poses = DEFAULT_ALIGNER.align_descriptors(Query(descriptor), descriptors)
        assert np.isfinite(Tuning().compute_scores(descriptor, descriptors, poses)).all()
