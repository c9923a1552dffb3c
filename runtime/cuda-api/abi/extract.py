#!/usr/bin/env python3
"""Prints the facts of NVIDIA's C interfaces, from the wheels of CUDA 12 and 13.

usage: extract.py FOLDER_12 FOLDER_13 > nvidia.txt
       extract.py --libraries FOLDER_13 PREFIX > libraries.txt

Each folder holds a release's runtime and NVML wheels, unpacked. PREFIX holds conda-forge's -dev
packages of the math libraries. It needs `pip install libclang`.
"""

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from clang.cindex import Cursor, CursorKind, Index, TranslationUnit, Type, TypeKind

HEAD = """\
# The Runtime API, the Driver API and NVML, as extract.py reads them from NVIDIA's headers.
# A line starts with its release: 12, 13 or * for both. Then comes one of:
#   call NAME RESULT PARAMETER...    With no types, it is known only as an export of libcudart.
#   const NAME=VALUE...              An enumeration, or a macro.
#   since NAME VERSION...            The releases that brought each signature of a driver call.
#   struct NAME BYTES FIELD@OFFSET:TYPE...    Members of a union share an offset.
# A type is iN or fN (N bytes), v (void or opaque), *TYPE, TYPE[COUNT] or a struct's name."""

HEADERS = "cuda cudaTypedefs cuda_runtime_api nvml"

LIBRARIES_HEAD = "# The calls of CUDA 13's math libraries, from extract.py, in nvidia.txt's form."

# Each group is read by itself, for cuBLAS's legacy header cannot be included with its others.
LIBRARY_HEADERS = [
    "cublas",
    "cublas_v2 cublasLt cublasXt cudnn cufft cufftXt curand cusparse",
    "cusolverDn cusolverRf cusolverSp cusolverSp_LOWLEVEL_PREVIEW",
]
LIBRARY_CALL = re.compile(r"cu(blas|dnn|fft|rand|solver|sparse)")

# The headers rename calls by macros, so each of these shows other symbols.
VARIANTS = [
    [],
    ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"],
    ["-D__CUDA_API_VERSION_INTERNAL", "-DNVML_NO_UNVERSIONED_FUNC_DEFS"],
]

# The runtime's headers include these from the compiler's wheel, only for their annotations.
ANNOTATIONS = "".join(
    f"#define {name}\n"
    for name in [
        "CUDARTAPI",
        "CUDARTAPI_CDECL",
        "__host__",
        "__device__",
        "__cudart_builtin__",
        "__device_builtin__",
        "__align__(n) __attribute__((aligned(n)))",
        "__builtin_align__(n) __align__(n)",
    ]
)

STAND_INS = {
    "crt/host_defines.h": ANNOTATIONS,
    "crt/host_config.h": ANNOTATIONS,
    # The libraries only pass pointers to these types, whose headers need the compiler's too.
    "cuda_fp16.h": "#pragma once\nstruct __half;",
    "cuda_bf16.h": "#pragma once\nstruct __nv_bfloat16;",
}

OURS = re.compile(r"(CU|cu|NVML|nvml)")
INTEGER = re.compile(r"\(?(0x[0-9a-fA-F]+|[0-9]+)[uUlL]*\)?")


class Release:
    """The lines for one release, each under its kind and name."""

    def __init__(self) -> None:
        self.lines: dict[tuple[str, str], str] = {}
        self.versions: dict[str, set[int]] = defaultdict(set)

    def of_libraries(self, folders: list[Path]) -> dict[tuple[str, str], str]:
        for headers in LIBRARY_HEADERS:
            # Only C++ is shown the calls that take halves.
            for cursor in parse(folders, headers, ["-xc++"]).cursor.walk_preorder():
                if cursor.kind == CursorKind.FUNCTION_DECL and LIBRARY_CALL.match(cursor.spelling):
                    self.read(cursor)
        return self.lines

    def of_cuda(self, folder: Path) -> dict[tuple[str, str], str]:
        for options in VARIANTS:
            for cursor in parse([folder], HEADERS, options).cursor.get_children():
                self.read(cursor)
        for name, versions in self.versions.items():
            self.lines["since", name] = " ".join([name, *map(str, sorted(versions))])
        (library,) = folder.glob("**/libcudart.so.*")
        for line in output("nm", "-D", "--defined-only", str(library)).splitlines():
            if export := re.search(r" T (\w+)", line):
                self.lines.setdefault(("call", export[1]), export[1])
        return self.lines

    def read(self, cursor: Cursor) -> None:
        name = cursor.spelling
        if cursor.kind == CursorKind.FUNCTION_DECL and OURS.match(name):
            if not cursor.is_definition():
                types = [cursor.result_type, *(it.type for it in cursor.get_arguments())]
                self.lines.setdefault(("call", name), " ".join([name, *map(self.decayed, types)]))
        elif cursor.kind == CursorKind.ENUM_DECL:
            members = [it for it in cursor.get_children() if OURS.match(it.spelling)]
            if members:
                pairs = (f"{it.spelling}={it.enum_value}" for it in members)
                self.lines["const", members[0].spelling] = " ".join(pairs)
        elif cursor.kind == CursorKind.MACRO_DEFINITION and OURS.match(name):
            body = "".join(token.spelling for token in list(cursor.get_tokens())[1:])
            if value := INTEGER.fullmatch(body):
                self.lines["const", name] = f"{name}={int(value[1], 0)}"
        elif pointer := re.fullmatch(r"PFN_(\w+)_v(\d+)", name):
            self.versions[pointer[1]].add(int(pointer[2]))

    def decayed(self, declared: Type) -> str:
        """A parameter's type, in which an array is a pointer."""
        kind = declared.get_canonical()
        if kind.kind in (TypeKind.CONSTANTARRAY, TypeKind.INCOMPLETEARRAY):
            return "*" + self.type(kind.element_type)
        return self.type(kind)

    def type(self, declared: Type) -> str:
        kind = declared.get_canonical()
        if kind.kind == TypeKind.POINTER:
            return "*" + self.type(kind.get_pointee())
        if kind.kind == TypeKind.CONSTANTARRAY:
            return f"{self.type(kind.element_type)}[{kind.element_count}]"
        if kind.get_size() <= 0 or kind.kind == TypeKind.FUNCTIONPROTO:
            return "v"
        if kind.kind != TypeKind.RECORD:
            is_float = kind.kind in (TypeKind.FLOAT, TypeKind.DOUBLE)
            return f"{'f' if is_float else 'i'}{kind.get_size()}"
        name = re.sub(r"\W+", "_", kind.get_declaration().spelling).removesuffix("_st")
        if ("struct", name) not in self.lines:
            self.lines["struct", name] = ""  # It may point to its own kind.
            self.lines["struct", name] = " ".join([name, str(kind.get_size()), *self.fields(kind)])
        return name

    def fields(self, record: Type, prefix: str = "", start: int = 0) -> Iterator[str]:
        """A struct's members, with those of nameless types opened up."""
        for field in record.get_fields():
            kind, offset = field.type.get_canonical(), start + field.get_field_offsetof() // 8
            name = field.spelling if field.spelling.isidentifier() else ""
            element = kind.element_type if kind.kind == TypeKind.CONSTANTARRAY else kind
            if not element.get_declaration().is_anonymous() or element.kind != TypeKind.RECORD:
                yield f"{prefix}{name}@{offset}:{self.type(kind)}"
            elif element == kind:
                yield from self.fields(kind, f"{prefix}{name}." if name else prefix, offset)
            else:
                yield f"{prefix}{name}@{offset}:i1[{kind.get_size()}]"


def output(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def parse(folders: list[Path], headers: str, options: list[str]) -> TranslationUnit:
    source = "".join(f"#include <{name}.h>\n" for name in headers.split())
    includes = [str(path) for folder in folders for path in folder.glob("**/include")]
    includes.append(output("cc", "-print-file-name=include").strip())
    absent = [(f"/absent/{name}", text) for name, text in STAND_INS.items()]
    unit = Index.create().parse(
        "all.c",
        [*options, "-I/absent", *(f"-I{path}" for path in includes)],
        unsaved_files=[("all.c", source), *absent],
        options=TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD,
    )
    for diagnostic in unit.diagnostics:
        if diagnostic.severity >= diagnostic.Error:
            sys.exit(str(diagnostic))
    return unit


def main() -> None:
    if len(sys.argv) == 4 and sys.argv[1] == "--libraries":
        print(LIBRARIES_HEAD)
        for key, line in sorted(Release().of_libraries(list(map(Path, sys.argv[2:]))).items()):
            print("13", key[0], line)
        return
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    old, new = (Release().of_cuda(Path(folder)) for folder in sys.argv[1:])
    print(HEAD)
    for key in sorted(old.keys() | new.keys()):
        if old.get(key) == new.get(key):
            print("*", key[0], new[key])
            continue
        # A later release only adds constants and versions, so its line will do for both.
        if key in old and (key[0] in ("call", "struct") or key not in new):
            print("12", key[0], old[key])
        if key in new:
            print("13", key[0], new[key])


if __name__ == "__main__":
    main()
