"""Hatch's build hook, which compiles the kernels into the wheel. EDGERECOG_MACHINE=aarch64 cross-compiles."""

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COMPILED_DIRECTORY = "edgerecog/kernels/compiled"


class KernelHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        machine = os.environ.get("EDGERECOG_MACHINE", platform.machine())
        self._temporary_directory = tempfile.TemporaryDirectory()
        output = (
            Path(self.root, COMPILED_DIRECTORY)
            if version == "editable"
            else Path(self._temporary_directory.name)
        )
        compiler = [sys.executable, "-m", "edgerecog.kernels.compiler", "--machine", machine, str(output)]
        subprocess.run(compiler, cwd=self.root, check=True)
        if version != "editable":
            build_data["force_include"][str(output)] = COMPILED_DIRECTORY
        # The kernels are plain shared libraries, so one wheel serves every Python.
        build_data.update(pure_python=False, tag=f"py3-none-manylinux_2_17_{machine}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._temporary_directory.cleanup()
