"""Compiles the kernels into one shared library for each CPU variant.

    python -m edgerecog.kernels.compiler [--machine aarch64] [--assembly] OUTPUT_DIRECTORY

Numba only lowers each kernel to unoptimized LLVM IR; llvmlite then optimizes the IR for each CPU.
(`numba.pycc` holds the GIL and cannot cross-compile.) Run the compiler in its own process, because
it changes numba's global configuration.
"""

import argparse
import importlib
import json
import os
import pkgutil
import platform
import re
import shutil
import subprocess
import tempfile
import typing
from pathlib import Path
from typing import Any

os.environ.update(NUMBA_OPT="0", NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.np import arrayobj

from edgerecog.kernels import source
from edgerecog.kernels.source.intrinsics import JIT_OPTIONS, KERNELS
from edgerecog.kernels.variants import VARIANTS, Variant

SCALAR_DTYPES = {int: "int64", float: "float32", type(None): "void"}


def parse_parameter(name: str, annotation: Any) -> dict[str, Any]:
    """Return a parameter's name, dtype, shape (empty for a scalar) and whether the kernel writes to it."""
    if annotation in SCALAR_DTYPES:
        return {"name": name, "dtype": SCALAR_DTYPES[annotation], "shape": [], "out": False}
    array_type, shape_text = typing.get_args(annotation)
    (dtype,) = typing.get_args(typing.get_args(array_type)[1])
    shape = [int(size) if size.isdigit() else size for size in shape_text.removeprefix("out ").split()]
    return {"name": name, "dtype": np.dtype(dtype).name, "shape": shape, "out": shape_text.startswith("out ")}


def extract_signature(kernel: Any) -> dict[str, Any]:
    """Return a kernel's result type, parameters and named sizes, as `library.Kernel` takes them."""
    annotations = typing.get_type_hints(kernel.py_func, include_extras=True)
    result = SCALAR_DTYPES[annotations.pop("return")]
    parameters = [parse_parameter(name, annotation) for name, annotation in annotations.items()]
    size_names = [size for parameter in parameters for size in parameter["shape"] if isinstance(size, str)]
    return {"result": result, "parameters": parameters, "sizes": list(dict.fromkeys(size_names))}


def lower_kernel(kernel: Any, signature: dict[str, Any]) -> llvm.ModuleRef:
    """Return the IR of a C function that takes the kernel's parameters, followed by its named sizes."""
    c_names = []
    c_types = []
    kernel_arguments = []
    for parameter in signature["parameters"]:
        name = f"{parameter['name']}_"  # The suffix avoids a clash with a named size.
        scalar_type = getattr(numba, parameter["dtype"])
        shape = "".join(f"{size}," for size in parameter["shape"])
        c_names.append(name)
        c_types.append(numba.types.CPointer(scalar_type) if shape else scalar_type)
        kernel_arguments.append(f"carray({name}, ({shape}))" if shape else name)
    c_names += signature["sizes"]
    c_types += [numba.int64] * len(signature["sizes"])

    entry_point = eval(
        f"lambda {', '.join(c_names)}: kernel({', '.join(kernel_arguments)})",
        {"kernel": kernel, "carray": numba.carray, "__name__": __name__},
    )
    result_type = getattr(numba, signature["result"])
    c_function = numba.cfunc(result_type(*c_types), **JIT_OPTIONS)(entry_point)
    module = llvm.parse_assembly(c_function.inspect_llvm())
    module.get_function(c_function.native_name).name = kernel.__name__
    return module


def build_program() -> tuple[str, set[str]]:
    """Return the IR of all kernels and of their signatures (a JSON string), and the symbols to export."""
    # Disable negative indices. They cost a test on every access, which prevents vectorizing many loops.
    arrayobj.fix_integer_index = lambda context, builder, index_type, index, size: context.cast(
        builder, index, index_type, numba.intp
    )
    for module in pkgutil.iter_modules(source.__path__):
        importlib.import_module(f"{source.__name__}.{module.name}")
    signatures = {kernel.__name__: extract_signature(kernel) for kernel in KERNELS}
    c_string = json.dumps(signatures).encode() + b"\0"
    escaped = "".join(f"\\{byte:02x}" for byte in c_string)
    program = llvm.parse_assembly(f'@signatures = constant [{len(c_string)} x i8] c"{escaped}"')
    for kernel in KERNELS:
        program.link_in(lower_kernel(kernel, signatures[kernel.__name__]))
    # Inlining lets LLVM eliminate numba's reference counting of borrowed arrays.
    return str(program).replace("noinline", "alwaysinline"), {"signatures", *signatures}


def compile_variant(program: str, exports: set[str], machine: str, variant: Variant) -> tuple[bytes, str]:
    """Optimize the IR in `program` for one variant, and return its object code and assembly."""
    triple = f"{machine}-unknown-linux-gnu"
    target = llvm.Target.from_triple(triple).create_target_machine(
        variant.llvm_cpu, variant.llvm_features, opt=3, reloc="pic", codemodel="small"
    )
    module = llvm.parse_assembly(program)
    module.triple = triple
    module.data_layout = str(target.target_data)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name not in exports:
            symbol.linkage = "internal"
            if symbol.is_function:
                symbol.add_function_attribute("alwaysinline")
    options = llvm.create_pipeline_tuning_options(3)
    options.loop_vectorization = True
    options.slp_vectorization = True
    pass_builder = llvm.create_pass_builder(target, options)
    pass_builder.getModulePassManager().run(module, pass_builder)
    if machine == "aarch64":
        # This back end scalarizes a vector < or ≤ whose fast-math flag excludes NaN. Move the flag from
        # the comparison to the following select, where it is needed to form a minimum or maximum.
        ir = re.sub(r"fcmp fast (?=\w+ <)", "fcmp ", str(module))
        ir = re.sub(r"select (?=<\d+ x i1> \S+ <\d+ x float>)", "select fast ", ir)
        module = llvm.parse_assembly(ir)
    return target.emit_object(module.clone()), target.emit_assembly(module)


def link_library(linker: str, object_code: bytes, library_path: Path) -> None:
    """Link a shared library and rename it to `library_path`, so that a running process keeps its mapping."""
    with tempfile.TemporaryDirectory(dir=library_path.parent) as directory:
        object_path = Path(directory, "kernels.o")
        linked_path = Path(directory, "linked")
        object_path.write_bytes(object_code)
        subprocess.run([linker, "-shared", "-z", "noexecstack", "-o", linked_path, object_path], check=True)
        linked_path.replace(library_path)


def main() -> None:
    """Compile every variant of the requested machine into the output directory."""
    parser = argparse.ArgumentParser(description="Compile the kernels.")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--machine", choices=VARIANTS, default=platform.machine())
    parser.add_argument("--assembly", action="store_true", help="also write each variant's assembly")
    options = parser.parse_args()
    if options.machine not in VARIANTS:
        parser.error(f"edgerecog needs a 64-bit ARM or x86 Linux, and this is {options.machine}")
    linker, package = ("ld", "binutils") if options.machine == platform.machine() else ("ld.lld", "lld")
    if not shutil.which(linker):
        parser.error(f"the linker {linker} is not on PATH; run 'sudo apt install {package}'")

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    program, exports = build_program()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    for variant in VARIANTS[options.machine]:
        object_code, assembly = compile_variant(program, exports, options.machine, variant)
        library_path = options.output_directory / variant.file_name
        link_library(linker, object_code, library_path)
        if options.assembly:
            library_path.with_suffix(".s").write_text(assembly)


if __name__ == "__main__":
    main()
