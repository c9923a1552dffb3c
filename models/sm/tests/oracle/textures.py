#!/usr/bin/env python3
"""Records what a real GPU's texture and surface instructions give: textures.py OUT.jsonl.gz

A case is an image, a sampler, one instruction and its inputs, all in the Driver API's terms.
"""
import base64
import ctypes as C
import gzip
import itertools
import json
import math
import random
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

Case = dict[str, Any]
Row = list[float]

FORMATS = {"u8": (1, "B"), "u16": (2, "H"), "u32": (3, "I"), "s8": (8, "b"), "s16": (9, "h"),
           "s32": (10, "i"), "f16": (16, "e"), "f32": (32, "f")}
WRAP, CLAMP, MIRROR, BORDER = range(4)
AS_INTEGER, NORMALIZED, SRGB, EXACT_TRILINEAR, SEAMLESS = 1, 2, 0x10, 0x20, 0x40
LAYERED, SURFACE, CUBEMAP = 1, 2, 4
# For each geometry: the array's size and flags, how many axes it has, and its coordinates.
GEOMETRIES = {
    "1d": ([13, 0, 0], 0, 1, "{%i0}"),
    "2d": ([7, 5, 0], 0, 2, "{%i0, %i1}"),
    "3d": ([5, 4, 3], 0, 3, "{%i0, %i1, %i2, %i2}"),
    "a1d": ([9, 0, 3], LAYERED, 1, "{%i0, %i1}"),
    "a2d": ([6, 3, 3], LAYERED, 2, "{%i0, %i1, %i2, %i2}"),
    "cube": ([4, 4, 6], CUBEMAP, 3, "{%i0, %i1, %i2, %i2}"),
    "acube": ([3, 3, 12], CUBEMAP | LAYERED, 3, "{%i0, %i1, %i2, %i3}"),
}
AXES = ("width", "height", "depth")
RESULTS = "{%o0, %o1, %o2, %o3}"
INPUT_WORDS = 12
THREADS = 32
rng = random.Random(1)


def level_sizes(case: Case) -> Iterator[list[int]]:
    width, height, depth = (max(size, 1) for size in case["size"])
    for level in range(max(case["levels"], 1)):
        layered = case["array_flags"] & (LAYERED | CUBEMAP)
        yield [max(width >> level, 1), max(height >> level, 1),
               depth if layered else max(depth >> level, 1)]


def text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def make(name: str, geometry: str, instruction: str, rows: Iterable[Row], kind: str = "f32",
         values: Iterable[float] | None = None, **settings: Any) -> Case:
    size, array_flags, _, coordinates = GEOMETRIES[geometry]
    number, code = FORMATS[kind]
    case: Case = {
        "name": name, "memory": "array", "size": size, "array_flags": array_flags, "levels": 0,
        "format": number, "channels": 1, "modes": [CLAMP] * 3, "linear": 0, "linear_levels": 0,
        "flags": 0, "anisotropy": 0, "level_bias": 0.0, "level_range": [0.0, 0.0],
        "border": [0.0] * 4, "instruction": instruction.replace("AT", f"[%t, {coordinates}]"),
    } | settings
    count = sum(math.prod(size) for size in level_sizes(case)) * case["channels"]
    if values is None and code in "ef":
        values = (rng.randint(-2000, 2000) / 16 for _ in range(count))
    pack = struct.Struct(f"<{count}{code}")
    case["texels"] = text(rng.randbytes(pack.size) if values is None else pack.pack(*values))
    words = (struct.pack("<f" if isinstance(value, float) else "<i", value)
             for row in rows for value in (row + [0] * INPUT_WORDS)[:INPUT_WORDS])
    return case | {"inputs": text(b"".join(words))}


def times(row: Callable[[], Row], count: int = THREADS) -> list[Row]:
    return [row() for _ in range(count)]


def place(geometry: str, normalized: bool = False, size: list[int] | None = None) -> Row:
    """Coordinates in and around the image, some of them on the edges and centres of texels."""
    own_size, flags, axes, _ = GEOMETRIES[geometry]
    layer: Row = [rng.randint(-1, 3)] if flags & LAYERED else []
    if flags & CUBEMAP:
        return layer + [rng.choice([rng.uniform(-2, 2)] * 4 + [1.0, -1.0]) for _ in range(3)]
    row = []
    for extent in (size or own_size)[:axes]:
        at = rng.uniform(*rng.choice([(0, 1), (0, 1), (-0.3, 1.3), (-2.5, 3.5)])) * extent
        at = rng.choice([at, at, at, round(2 * at) / 2])
        row.append(at / extent if normalized else at)
    return layer + row


def tex(geometry: str, result: str = "f32", variant: str = "", more: str = "") -> str:
    return f"tex{variant}.{geometry}.v4.{result}.f32 {RESULTS}, AT{more};"


def addressing() -> Iterator[Case]:
    for geometry, mode, linear, normalized in itertools.product(GEOMETRIES, range(4), (0, 1), (0, 1)):
        rows = [place(geometry, bool(normalized)) for _ in range(THREADS)]
        yield make(f"address {geometry} {mode} {linear} {normalized}", geometry, tex(geometry), rows,
                   modes=[mode, (mode + linear) % 4, mode], linear=linear,
                   flags=NORMALIZED * normalized, border=[77.0, 1.0, 2.0, 3.0])
    odd = [math.nan, math.inf, -math.inf, 1e30, -1e30, 3e9, -3e9, 1e-40, -1e-40, -1e-9, -0.0, 1.0]
    for mode, linear, normalized in itertools.product(range(4), (0, 1), (0, 1)):
        yield make(f"extreme {mode} {linear} {normalized}", "1d", tex("1d"), ([x] for x in odd),
                   modes=[mode] * 3, linear=linear, flags=NORMALIZED * normalized)
    for geometry in ("cube", "acube"):
        yield make(f"seamless {geometry}", geometry, tex(geometry),
                   [place(geometry) for _ in range(4 * THREADS)], linear=1, flags=SEAMLESS | NORMALIZED)


def formats() -> Iterator[Case]:
    for kind, channels in itertools.product(FORMATS, (1, 2, 4)):
        settings: Case = {"channels": channels, "modes": [BORDER] * 3, "border": [0.3011, -0.604, 7.0, 0.9]}
        rows = times(lambda: place("2d"))
        result = kind[0] + "32"
        yield make(f"format {kind}x{channels}", "2d", tex("2d", result), rows, kind, flags=AS_INTEGER,
                   **settings)
        for linear in (0, 1) if kind not in ("u32", "s32") else ():
            yield make(f"float {kind}x{channels} {linear}", "2d", tex("2d"), rows, kind, linear=linear,
                       **settings)
        if kind == "u8":
            yield make(f"srgb {channels}", "2d", tex("2d"), rows, kind, flags=SRGB, **settings)
    rows = times(lambda: place("2d"))
    yield make("halves", "2d", "tex.2d.v2.f16x2.f32 {%o0, %o1}, AT;", rows, "f16", channels=4)
    to_words = " mov.b32 %o0, {%h0, %h1};"
    yield make("half", "2d", "tex.2d.v4.f16.f32 {%h0, %h1, %h2, %h3}, AT;" + to_words, rows, channels=2)
    yield make("resident", "2d", "tex.2d.v4.f32.f32 {%o0, %o1, %o2, %o3}|%p, AT; selp.b32 %o3, 5, 6, %p;",
               rows)
    odd = [math.nan, 1.0, math.inf, 2.0, -math.inf, math.inf, 1e-40, -1e-40, -0.0, -0.0, 3e38, 3e38, 1.0]
    for linear in (0, 1):
        yield make(f"odd values {linear}", "1d", tex("1d"), ([x / 2] for x in range(27)), values=odd,
                   linear=linear)


def fetches() -> Iterator[Case]:
    for mode in range(4):
        settings: Case = {"modes": [mode] * 3, "border": [9.0] * 4}
        for channels in (1, 4):
            yield make(f"buffer {mode} {channels}", "1d", f"tex.1d.v4.f32.s32 {RESULTS}, AT;",
                       ([x] for x in range(-3, 17)), memory="linear", channels=channels, **settings)
        yield make(f"pitched {mode}", "2d", tex("2d"), times(lambda: place("2d", True, [8, 5])),
                   memory="pitched", size=[8, 5, 0], linear=1, flags=NORMALIZED, **settings)
        for geometry in ("1d", "2d", "3d", "a2d"):
            yield make(f"index {geometry} {mode}", geometry, f"tex.{geometry}.v4.f32.s32 {RESULTS}, AT;",
                       times(lambda: [rng.randint(-1, 4) for _ in range(3)]), linear=mode % 2, **settings)
    for geometry in ("1d", "a1d"):
        yield make(f"index of {geometry}", geometry, f"tex.{geometry}.v4.f32.s32 {RESULTS}, AT;",
                   times(lambda: [rng.randint(-1, 4) for _ in range(3)]))
    yield make("buffer by float", "1d", tex("1d"), ([x / 2] for x in range(9)), memory="linear")
    for used, made in [("1d", "2d"), ("2d", "1d"), ("2d", "3d"), ("3d", "2d"), ("2d", "a2d"), ("a2d", "2d")]:
        size, flags, _, _ = GEOMETRIES[made]
        yield make(f"{used} of {made}", used, tex(used), [place(used) for _ in range(THREADS)],
                   size=size, array_flags=flags)
    for linear in (0, 1):
        yield make(f"offset {linear}", "2d", tex("2d", more=", {%i2, %i3}"),
                   times(lambda: place("2d") + [rng.randint(-8, 7), rng.randint(-3, 3)]), linear=linear)
    for geometry, channel in itertools.product(("2d", "a2d", "cube"), "rgba"):
        yield make(f"gather {geometry} {channel}", geometry,
                   f"tld4.{channel}.{geometry}.v4.f32.f32 {RESULTS}, AT;",
                   [place(geometry, True) for _ in range(THREADS)], channels=2 if channel == "a" else 4,
                   modes=["rgba".index(channel)] * 3, flags=NORMALIZED)


def mipmaps() -> Iterator[Case]:
    sizes = {"1d": [20, 0, 0], "2d": [12, 9, 0], "3d": [8, 5, 4], "a2d": [8, 8, 2], "cube": [8, 8, 6]}
    for (geometry, size), linear, blend in itertools.product(sizes.items(), (0, 1), (0, 1)):
        settings: Case = {"size": size, "levels": 4, "linear": linear, "linear_levels": blend,
                          "flags": NORMALIZED | EXACT_TRILINEAR, "level_range": [0.0, 9.0]}
        name = f"{geometry} {linear} {blend}"
        rows = [(place(geometry, True, size) + [0] * 3)[:4] + [rng.uniform(-1, 4)] for _ in range(THREADS)]
        level = tex(geometry, variant=".level", more=", %i4")
        yield make(f"level {name}", geometry, level, rows, **settings)
        if geometry == "2d":
            limited: Case = settings | {"level_bias": 0.75, "level_range": [0.5, 2.25]}
            yield make(f"limited {name}", geometry, level, rows, **limited)
            yield make(f"base {name}", geometry, tex(geometry), rows, **limited)
            gradient = tex(geometry, variant=".grad", more=", {%i4, %i5}, {%i6, %i7}")
            rows = [row[:4] + [rng.uniform(-0.3, 0.3) for _ in range(4)] for row in rows]
            yield make(f"gradient {name}", geometry, gradient, rows, **settings)
            yield make(f"gradient limited {name}", geometry, gradient, rows, **limited)
        if geometry == "3d":
            gradient = tex(geometry, variant=".grad", more=", {%i4, %i5, %i6, %i6}, {%i7, %i8, %i9, %i9}")
            rows = [row[:4] + [rng.uniform(-0.3, 0.3) for _ in range(6)] for row in rows]
            yield make(f"gradient {name}", geometry, gradient, rows, **settings)


def queries() -> Iterator[Case]:
    for (geometry, (_, flags, _, _)), name in itertools.product(GEOMETRIES.items(), ("txq", "suq")):
        code = "".join(f"{name}.{size}.b32 %o{i}, [%t];" for i, size in enumerate(AXES))
        yield make(f"{name} {geometry}", geometry, code, [[]], channels=2, array_flags=flags | SURFACE)
    code = "".join(f"txq.level.{size}.b32 %o{i}, [%t], %i0;" for i, size in enumerate(AXES))
    yield make("txq level", "3d", code, [[0], [1], [2]], size=[12, 9, 4], levels=3, flags=NORMALIZED)
    yield make("txq buffer", "1d", "txq.width.b32 %o0, [%t];", [[]], memory="linear")


def precision() -> Iterator[Case]:
    for geometry, kind in itertools.product(("1d", "2d", "3d"), ("f32", "f16")):
        count = math.prod(max(size, 1) for size in GEOMETRIES[geometry][0])
        values = [rng.uniform(-1, 1) * 2 ** rng.randint(-18, 6) for _ in range(count)]
        yield make(f"rounding {geometry} {kind}", geometry, tex(geometry),
                   [place(geometry) for _ in range(4 * THREADS)], kind, values, linear=1)
    for width in (8191, 8192, 8193, 16385, 32769, 65536, 65537):
        yield make(f"wide {width}", "1d", tex("1d"), times(lambda: [rng.random()]), "u8",
                   [255 * (i % 2) for i in range(width)], size=[width, 0, 0], linear=1, flags=NORMALIZED)
    yield make("wide and low", "2d", tex("2d"), times(lambda: [rng.random(), rng.randrange(5) / 5]), "u8",
               [i // 70000 for i in range(350000)], size=[70000, 5, 0], flags=NORMALIZED)
    for kind in ("u8", "s32"):
        yield make(f"integers filtered {kind}", "2d", tex("2d", kind[0] + "32"), times(lambda: place("2d")),
                   kind, linear=1, flags=AS_INTEGER)


def surfaces() -> Iterator[Case]:
    accesses = [("b8", 1, "%h0"), ("b16", 2, "%h0"), ("b32", 4, "%o0"), ("v2.b32", 8, "{%o0, %o1}"),
                ("v4.b32", 16, RESULTS), ("v2.b16", 4, "{%h0, %h1}")]
    geometries = ("1d", "2d", "3d", "a1d", "a2d")
    for geometry, (form, size, data), mode in itertools.product(geometries, accesses, ("clamp", "zero")):
        extents, flags, axes, _ = GEOMETRIES[geometry]
        settings: Case = {"array_flags": flags | SURFACE, "channels": 4 if size == 16 else 2}
        width = extents[0] * 4 * settings["channels"] // size
        rows: list[Row] = []
        for _ in range(16):
            layer = [rng.randint(0, 3)] if flags & LAYERED else []
            others = [rng.randint(-1, extent) for extent in extents[1:axes]]
            rows.append([*layer, size * rng.choice([rng.randrange(width)] * 3 + [-1, width]), *others])
        widen = " cvt.u32.u16 %o0, %h0; cvt.u32.u16 %o1, %h1;" if "%h" in data else ""
        yield make(f"load {geometry} {form} {mode}", geometry,
                   f"suld.b.{geometry}.{form}.{mode} {data}, AT;{widen}", rows, **settings)
        if geometry in ("2d", "a1d") or form == "b32":
            fill = "mov.b32 %o0, 0x11223344; mov.b32 %o1, 55; mov.b32 %o3, 66; mov.b32 {%h0, %h1}, %o0;"
            yield make(f"store {geometry} {form} {mode}", geometry,
                       f"{fill} sust.b.{geometry}.{form}.{mode} AT, {data};", rows, **settings)


class Gpu:
    def __init__(self) -> None:
        self.cuda = C.CDLL("libcuda.so.1")
        self.kernels: dict[str, C.c_uint64] = {}
        self.template = Path(__file__).with_name("textures.ptx").read_text()
        self.call("cuInit", 0)
        self.create("cuCtxCreate_v2", 0, 0)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.cuda, name)(*arguments):
            raise RuntimeError(f"{name} returned {status}")

    def create(self, name: str, *arguments: object) -> C.c_uint64:
        made = C.c_uint64()
        self.call(name, C.byref(made), *arguments)
        return made

    def upload(self, data: bytes) -> C.c_uint64:
        pointer = self.create("cuMemAlloc_v2", C.c_size_t(len(data)))
        self.call("cuMemcpyHtoD_v2", pointer, data, C.c_size_t(len(data)))
        return pointer

    def copy(self, array: int, host: int, size: list[int], to_array: bool) -> None:
        sides = [struct.pack("4Q I 6Q", 0, 0, 0, 0, 1, host, 0, 0, 0, size[0], size[1]),
                 struct.pack("4Q I 6Q", 0, 0, 0, 0, 3, 0, 0, array, 0, 0, 0)]
        self.call("cuMemcpy3D_v2", b"".join(sides[:: 1 if to_array else -1]) + struct.pack("3Q", *size))

    def resource(self, case: Case, texels: Any) -> tuple[bytes, Callable[[], None]]:
        """Its CUDA_RESOURCE_DESC, and a function that reads an array back into `texels`."""
        form, (width, height, _) = (case["format"], case["channels"]), case["size"]
        texel = len(texels) // sum(math.prod(size) for size in level_sizes(case))
        if case["memory"] != "array":
            start = struct.pack("QII", self.upload(texels.raw).value, *form)
            if case["memory"] == "linear":
                return struct.pack("Q", 2) + start + struct.pack("Q", len(texels)), lambda: None
            return struct.pack("Q", 3) + start + struct.pack("3Q", width, height, width * texel), lambda: None
        described = struct.pack("3Q4I", *case["size"], *form, case["array_flags"], 0)
        if case["levels"]:
            whole = self.create("cuMipmappedArrayCreate", described, case["levels"])
            arrays = [self.create("cuMipmappedArrayGetLevel", whole, i) for i in range(case["levels"])]
        else:
            arrays = [whole := self.create("cuArray3DCreate_v2", described)]

        def transfer(to_array: bool = False) -> None:
            at = C.addressof(texels)
            for array, (width, height, depth) in zip(arrays, level_sizes(case), strict=True):
                self.copy(array.value, at, [width * texel, height, depth], to_array)
                at += width * texel * height * depth

        transfer(to_array=True)
        return struct.pack("2Q", bool(case["levels"]), whole.value), transfer

    def run(self, case: Case) -> Case:
        code, data = case["instruction"], base64.b64decode(case["texels"])
        texels = C.create_string_buffer(data, len(data))
        resource, read_back = self.resource(case, texels)
        resource = resource.ljust(144, b"\0")
        if any(name in code for name in ("suld", "sust", "suq")):
            handle = self.create("cuSurfObjectCreate", resource)
        else:
            sampler = struct.pack("7I7f48x", *case["modes"], case["linear"], case["flags"],
                                  case["anisotropy"], case["linear_levels"], case["level_bias"],
                                  *case["level_range"], *case["border"])
            handle = self.create("cuTexObjectCreate", resource, sampler, None)
        if code not in self.kernels:
            module = self.create("cuModuleLoadData", self.template.replace("INSTRUCTION", code).encode())
            self.kernels[code] = self.create("cuModuleGetFunction", module, b"k")
        inputs = base64.b64decode(case["inputs"])
        threads = len(inputs) // (4 * INPUT_WORDS)
        results = C.create_string_buffer(16 * threads)
        arguments = [handle, self.upload(inputs), self.upload(results.raw), C.c_uint64(threads)]
        pointers = (C.c_void_p * 4)(*map(C.addressof, arguments))
        self.call("cuLaunchKernel", self.kernels[code], -(-threads // THREADS), 1, 1, THREADS, 1, 1, 0,
                  None, pointers, None)
        self.call("cuMemcpyDtoH_v2", results, arguments[2], C.c_size_t(len(results)))
        if "sust" in code:
            read_back()
            case = case | {"expected_texels": text(texels.raw)}
        return case | {"expected": text(results.raw)}


def record(cases: Iterable[Case], path: str) -> None:
    gpu = Gpu()
    with gzip.open(path, "wt") as out:
        for case in cases:
            print(json.dumps(gpu.run(case)), file=out)


if __name__ == "__main__":
    groups = (addressing, formats, fetches, mipmaps, queries, precision, surfaces)
    record((case for group in groups for case in group()), sys.argv[1])
