"""Runs the aarch64 wheel under qemu, emulating a Pi 3 or Zero 2 and a Pi 5. Speed is not tested."""

import json
import re
import shutil
import subprocess
import sys

import cv2
import pytest

from edgerecog import synthetic
from tests.markers import needs
from tools.benchmarks.arm import TRACE_OPTIONS, compute_block_cycles, estimate_cycles, read_trace
from tools.packaging.page_size import find_misaligned_libraries
from tools.testing import arm
from tools.testing.harness import build_synthetic_gallery

VARIANT_BY_CPU = {"cortex-a53": "neon", "cortex-a76": "dotprod"}

pytestmark = needs(arm.is_available(), "qemu, lld and an arm64 Python")


@pytest.fixture(params=VARIANT_BY_CPU)
def cpu(request):
    return request.param


@pytest.fixture
def run_arm_python(cpu, arm_packages, tmp_path):
    def run_python(*arguments):
        process = subprocess.run(
            [*arm.build_python_command(cpu, arm_packages), *arguments],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    return run_python


@pytest.fixture(scope="module")
def identify_arguments(tmp_path_factory):
    """Return arguments that identify an enrolled vehicle, an impostor and an empty road.

    The gallery is built natively.
    """
    directory = tmp_path_factory.mktemp("identify")
    images = {
        "known.png": synthetic.render_photo(2, 7),
        "impostor.png": synthetic.render_photo(11, 3),
        "road.png": synthetic.draw_road(),
    }
    for name, image in images.items():
        cv2.imwrite(str(directory / name), image)
    image_paths = [directory / name for name in images]
    return [
        "-m",
        "edgerecog",
        "identify",
        "--json",
        "--gallery",
        build_synthetic_gallery(directory, range(4)),
        *image_paths,
    ]


def test_kernels_and_dependencies_are_aligned_for_16_kb_pages(arm_packages):
    assert list(arm_packages.glob("edgerecog/kernels/compiled/*.so"))
    assert find_misaligned_libraries(arm_packages) == []


def test_load_kernels_on_emulated_cpu_selects_its_variant(run_arm_python, cpu):
    program = "from edgerecog.kernels.library import load_kernels; print(load_kernels().variant.name)"
    assert run_arm_python("-c", program).strip() == VARIANT_BY_CPU[cpu]


def test_kernels_on_emulated_cpu_match_reference(run_arm_python, cpu, checkout, tmp_path):
    shutil.copytree(checkout / "tests", tmp_path / "tests")  # So the checkout's package is not imported.
    other_variants = [name for name in VARIANT_BY_CPU.values() if name != VARIANT_BY_CPU[cpu]]
    later_seeds = [f"{VARIANT_BY_CPU[cpu]}-{seed}" for seed in (1, 2)]
    excluded = " or ".join(other_variants + later_seeds)
    output = run_arm_python(
        *("-m", "pytest", "--quiet", "--import-mode=importlib", "-o", "pythonpath=.", "--assert=plain"),
        *("-k", f"(reference_equivalence or matches_reference) and not ({excluded})"),
        "tests/kernels/test_reference_equivalence.py",
        *("tests/shape/test_pairwise.py", "tests/shape/test_segments.py"),
    )
    assert int(re.search(r"(\d+) passed", output)[1]) > 20


def test_identify_on_emulated_cpu_matches_native_results(run_arm_python, identify_arguments):
    native = list(
        map(json.loads, subprocess.check_output([sys.executable, *identify_arguments]).splitlines())
    )
    emulated = list(map(json.loads, run_arm_python(*identify_arguments).splitlines()))
    expected = [("recognized", "design 2"), ("unknown", None), ("no_vehicle", None)]
    for emulated_result, native_result, expected_result in zip(emulated, native, expected, strict=True):
        assert (emulated_result["outcome"], emulated_result["label"]) == expected_result
        assert (native_result["outcome"], native_result["label"]) == expected_result
        assert emulated_result["plate"] == pytest.approx(native_result["plate"], abs=1)
    # OpenCV rounds differently on ARM. That shifts mid-range confidences, so only the high one is compared.
    assert emulated[0]["confidence"] == pytest.approx(native[0]["confidence"], abs=0.02)


@needs(shutil.which("llvm-mca"), "llvm")
def test_estimate_cycles_of_traced_program_is_near_its_instruction_count(tmp_path):
    command = arm.build_python_command("cortex-a53", tmp_path, *TRACE_OPTIONS, "-D", tmp_path / "trace.log")
    subprocess.run([*command, "--version"], check=True)
    trace = read_trace(tmp_path / "trace.log")
    assert 0.5 < estimate_cycles(trace, "cortex-a53") / trace.instruction_counts.total() < 5


@needs(shutil.which("llvm-mca"), "llvm")
def test_compute_block_cycles_dependent_additions_take_longer():
    independent = [0x4E21D402, 0x4E21D403]  # fadd v2.4s, v0.4s, v1.4s, and the same into v3.
    dependent = [0x4E21D400, 0x4E21D400]  # fadd v0.4s, v0.4s, v1.4s
    independent_cycles, dependent_cycles = compute_block_cycles([independent, dependent], "cortex-a53")
    assert dependent_cycles > 2 * independent_cycles
