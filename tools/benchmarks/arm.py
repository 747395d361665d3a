"""Estimate the time from a photo to its verdict on each Pi, from the arm64 code that it executes.

python -m tools.benchmarks.arm DATA [--photos 10]

qemu logs each basic block that runs, and llvm-mca gives each block's cycles. The trace covers the kernels,
OpenCV and NumPy. It omits the interpreter and the C library, whose start-up alone would take gigabytes of
log. It needs what .ci/run installs.
"""

import itertools
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgerecog.enrollment.clustering import sample_evenly
from edgerecog.imaging.photo_files import find_photos
from tools.benchmarks.recognition import write_padded_gallery
from tools.benchmarks.releases import open_photo_worker
from tools.evaluation import datasets
from tools.testing import arm

# Each board's CPU and its clock rate in GHz.
BOARDS = {"Pi 3 B": ("cortex-a53", 1.2), "Pi 4": ("cortex-a72", 1.8), "Pi 5": ("cortex-a76", 2.4)}
GALLERY_ENTRIES = 1000
TRACE_OPTIONS = ("-d", "in_asm,exec,nochain")
ITERATION_COUNT = 10
ANALYZED_FRACTION = 0.98  # Of the executed instructions. The rest are given their mean cycles.
# llvm-mca assumes a latency of 100 cycles for a call, and cannot schedule the others.
UNMODELED_PATTERN = re.compile(
    r"^\t(bl|blr|br|ret|svc|mrs|msr|dmb|dc|hint|ld\w*x\w*|st\w*x\w*|cas\w*|swp\w*|ldadd\w*)\b.*", re.M
)


@dataclass(frozen=True)
class Trace:
    """The instruction words of each basic block and its execution count, by address."""

    blocks: dict[int, list[int]]
    counts: Counter[int]

    @property
    def instruction_counts(self) -> Counter[int]:
        """The executed instructions of each block."""
        return Counter({address: count * len(self.blocks[address]) for address, count in self.counts.items()})


def read_trace(path: Path, start_offset: int = 0, end_offset: int | None = None) -> Trace:
    """Parse a qemu log. Only the executions between the two byte offsets are counted."""
    blocks: dict[int, list[int]] = {}
    counts: Counter[int] = Counter()
    block = None
    offset = 0
    with path.open("rb") as file:
        for line in file:
            offset += len(line)
            if line.startswith(b"Trace") and start_offset < offset <= (end_offset or offset):
                counts[int(line.split(b"/")[1], 16)] += 1
            elif line.startswith(b"IN:"):
                block = None
            elif line.startswith(b"0x"):
                address, word = line.replace(b":", b"").split()[:2]
                if block is None:
                    block = blocks[int(address, 16)] = []
                block.append(int(word, 16))
    return Trace(blocks, counts)


def compute_block_cycles(blocks: Sequence[list[int]], cpu: str) -> list[float]:
    """Return the cycles of each block if it is repeated, with no cache miss or mispredicted branch."""
    words = itertools.chain.from_iterable(blocks)
    listing = "\n".join(" ".join(map(hex, word.to_bytes(4, "little"))) for word in words)
    assembly = subprocess.check_output(
        ["llvm-mc", "--disassemble", "-triple=aarch64", f"-mcpu={cpu}"], input=listing, text=True
    )
    instructions = [
        line for line in UNMODELED_PATTERN.sub("\tnop", assembly).splitlines() if line.strip() != ".text"
    ]
    assert len(instructions) == sum(map(len, blocks)), "llvm-mc could not disassemble every instruction"
    remaining = iter(instructions)
    regions = "".join(
        "\n".join(["# LLVM-MCA-BEGIN", *itertools.islice(remaining, len(block)), "# LLVM-MCA-END\n"])
        for block in blocks
    )
    command = [
        "llvm-mca",
        "-mtriple=aarch64",
        f"-mcpu={cpu}",
        f"-iterations={ITERATION_COUNT}",
        "-all-views=false",
        "-summary-view",
    ]
    report = subprocess.check_output(command, input=regions, text=True)
    return [int(cycles) / ITERATION_COUNT for cycles in re.findall(r"Total Cycles: +(\d+)", report)]


def estimate_cycles(trace: Trace, cpu: str) -> float:
    """Return the cycles of all executions in `trace`."""
    instruction_counts = trace.instruction_counts
    total_count = instruction_counts.total()
    addresses = []
    analyzed_count = 0
    for address, count in instruction_counts.most_common():
        if analyzed_count >= ANALYZED_FRACTION * total_count:
            break
        addresses.append(address)
        analyzed_count += count
    block_cycles = compute_block_cycles([trace.blocks[address] for address in addresses], cpu)
    cycles = sum(
        trace.counts[address] * cycles for address, cycles in zip(addresses, block_cycles, strict=True)
    )
    return cycles * total_count / analyzed_count


def trace_photos(
    cpu: str, packages: Path, gallery_path: Path, photos: Sequence[Path], log_path: Path
) -> Trace:
    """Return the trace of recognizing `photos`, after one more run on the first of them."""
    script = "print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([*arm.build_python_command(cpu, packages), "-c", script], text=True)
    libc_end = re.findall(r"^\w+-(\w+) .*/libc\.so", maps, re.M)[-1]  # Extension modules are mapped above it.
    options = *TRACE_OPTIONS, "-dfilter", f"0x{libc_end}..0xffffffffffff", "-D", log_path
    with open_photo_worker(arm.build_python_command(cpu, packages, *options), gallery_path) as time_photos:
        time_photos(photos[:1])
        start_offset = log_path.stat().st_size
        time_photos(photos)
        end_offset = log_path.stat().st_size
    return read_trace(log_path, start_offset, end_offset)


def estimate_boards(data: Path, photo_count: int, directory: Path) -> Iterator[list[str]]:
    """Yield a table row for each board, from `photo_count` photos of rear-eu."""
    packages = arm.install_packages(directory)
    gallery_path = write_padded_gallery(data, GALLERY_ENTRIES, directory / "padded.gallery")
    photos = sample_evenly(find_photos(data / "rear-eu"), photo_count)
    for board, (cpu, clock_ghz) in BOARDS.items():
        trace = trace_photos(cpu, packages, gallery_path, photos, directory / "trace.log")
        instructions = trace.instruction_counts.total() / len(photos)
        cycles = estimate_cycles(trace, cpu) / len(photos)
        yield [
            board,
            f"{cpu}, {clock_ghz} GHz",
            *(f"{value / 1e6:.0f}" for value in (instructions, cycles, cycles / clock_ghz)),
        ]


def main() -> None:
    parser = datasets.create_data_parser(__doc__)
    parser.add_argument("--photos", type=int, default=10, help="each takes about 300 MB of log")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        rows = estimate_boards(options.data.resolve(), options.photos, Path(name))
        datasets.print_table(
            ["Board", "CPU", "Instructions, millions", "Cycles, millions", "Estimated ms"], rows
        )


if __name__ == "__main__":
    main()
