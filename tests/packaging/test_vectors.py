"""Checks the aarch64 wheel's machine code, because a small change to a kernel can prevent vectorization."""

import re
import shutil
import subprocess
from functools import cache

import pytest

from tests.markers import needs

OBJDUMP = "aarch64-linux-gnu-objdump"
pytestmark = needs(shutil.which(OBJDUMP) and shutil.which("ld.lld"), f"{OBJDUMP} and lld")

# Each hot loop's kernel, and 128-bit instructions that occur together in that loop alone.
# Edge linking, splitting, the histogram's scatter and proximity map lookups have no vector form in NEON.
HOT_LOOPS = {
    "opponent colors": ("convert_to_opponent_colors", {"ld3.16b"}),
    "gradient": ("detect_edges", {"abs.8h", "add.8h", "sshr.8h"}),
    "contrast": ("detect_edges", {"scvtf.4s", "fmul.4s", "fcvtzs.4s"}),
    "non-maximum suppression": ("detect_edges", {"abs.8h", "cmgt.8h", "cmge.8h"}),
    "segment density": ("pack_descriptor", {"fmla.4s", "fmaxnm.4s"}),
    "proximity rasterization": ("prepare_query", {"fmul.4s", "fabs.4s", "smax.16b"}),
    "sub-segment warp": ("extract_subsegments", {"fmla.4s", "fsqrt.4s"}),
    "point displacement": ("align_descriptors", {"mla.8h", "smax.8h", "smin.8h"}),
    "grid search offsets": ("search_grid", {"saddw.8h", "saddw2.8h"}),
    "LHD′ of near pairs": ("compute_lhd_batch", {"fabd.4s", "fmla.4s", "smin.4s"}),
    "LHD′ of all pairs": ("find_nearest_segments", {"fabd.4s", "fmla.4s", "smin.4s"}),
}
SCALAR_ARITHMETIC = {"fadd", "fcmp", "fdiv", "fmadd", "fmul", "fsqrt", "fsub", "madd", "mul"}


@cache
def find_innermost_loops(library_path):
    """Return each kernel's innermost loops as sets of mnemonics, with any lane suffix: "fmla.4s"."""
    listing = subprocess.check_output(
        [OBJDUMP, "--disassemble", "--no-show-raw-insn", library_path], text=True
    )
    loops = {}
    for kernel, body in re.findall(r"^\w+ <(\w+)>:\n(.*?)(?=\n\n|\Z)", listing, re.S | re.M):
        instructions = re.findall(r"^ +(\w+):\t(\S+)(?:\t\{?v\d+(\.\d+[bhsd]))?(?:.*?(\w+) <)?", body, re.M)
        jumps = [
            (int(target, 16), int(address, 16))
            for address, mnemonic, _, target in instructions
            if target and mnemonic not in ("adrp", "bl")
        ]
        loop_ranges = {(target, address) for target, address in jumps if target <= address}
        loops[kernel] = [
            {
                mnemonic + lanes
                for address, mnemonic, lanes, _ in instructions
                if first <= int(address, 16) <= last
            }
            for first, last in loop_ranges
            if sum(first <= start and end <= last for start, end in loop_ranges) == 1
        ]
    return loops


@pytest.fixture
def get_loops(arm_packages):
    return lambda variant: find_innermost_loops(
        arm_packages / f"edgerecog/kernels/compiled/kernels-{variant}.so"
    )


@pytest.mark.parametrize("variant", ["neon", "dotprod"])
@pytest.mark.parametrize("name", HOT_LOOPS)
def test_hot_loop_on_arm_is_vectorized(get_loops, variant, name):
    kernel, expected_mnemonics = HOT_LOOPS[name]
    loops = [loop for loop in get_loops(variant)[kernel] if expected_mnemonics <= loop]
    assert loops
    if name != "proximity rasterization":  # Its vector code is fully unrolled in a scalar loop over rows.
        assert not set().union(*loops) & SCALAR_ARITHMETIC


def test_dot_product_instructions_occur_only_in_dotprod_variant(get_loops):
    assert any("udot.4s" in loop for loop in get_loops("dotprod")["compute_bhattacharyya_sums"])
    assert any("umull.8h" in loop for loop in get_loops("neon")["compute_bhattacharyya_sums"])
    neon_mnemonics = {name for loops in get_loops("neon").values() for loop in loops for name in loop}
    assert not [name for name in neon_mnemonics if "dot." in name]
