"""The CPU variants that the kernels are compiled for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Variant:
    """One build of the kernels.

    `llvm_cpu` and `llvm_features` define the compilation target. `required_features` are NumPy's
    names for the CPU features without which the build would crash.
    """

    name: str
    llvm_cpu: str
    llvm_features: str
    required_features: tuple[str, ...]

    @property
    def file_name(self) -> str:
        """The name of the variant's shared library."""
        return f"kernels-{self.name}.so"


# The variants for each value of `platform.machine()`, fastest first.
VARIANTS = {
    "x86_64": (
        Variant("avx2", "x86-64-v3", "", ("AVX2", "FMA3", "F16C")),
        Variant("sse4", "x86-64-v2", "", ("SSE42", "POPCNT")),
    ),
    "aarch64": (
        # For the Cortex-A76 of a Pi 5. Dot products are the only extension assumed.
        Variant("dotprod", "generic", "+neon,+dotprod", ("ASIMDDP",)),
        # Scheduled for the in-order Cortex-A53; the A72 runs it too. A Pi has no crypto extension.
        Variant("neon", "cortex-a53", "-aes,-sha2,-crypto", ("ASIMD",)),
    ),
}
