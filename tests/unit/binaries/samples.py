"""Files that hold GPU code: NVIDIA's own, and small ones made to order."""

import ctypes
import json
import struct
import zipfile

from tests.support.dependencies import installed, unavailable
from tests.support.process import oldflame, run
from tools import layout

PTX, CUBIN = 1, 2
FLAGS = {"none": 0x11, "lz4": 0x2011, "zstd": 0x8011}


def ptx(version="7.8", arch=70, body="", name="scale"):
    return (
        f".version {version}\n.target sm_{arch}\n.address_size 64\n"
        f".visible .entry {name}() {{\n.reg .b32 a;\n{body}\nret;\n}}\n\0"
    ).encode()


def packed(data, compression):
    if compression == "none":
        return data
    out = ctypes.create_string_buffer(2 * len(data) + 100)
    if compression == "lz4":
        lz4 = ctypes.CDLL(layout.COMPRESSION / "lib" / "liblz4.so.1")
        size = lz4.LZ4_compress_default(data, out, len(data), len(out))
    else:
        zstd = ctypes.CDLL(layout.COMPRESSION / "lib" / "libzstd.so.1")
        size = zstd.ZSTD_compress(
            out, ctypes.c_size_t(len(out)), data, ctypes.c_size_t(len(data)), 3
        )
    return out.raw[:size]


def entry(kind, arch, data, version="1.7", compression="none", claimed=None):
    payload = packed(data, compression)
    padded = payload + bytes(-len(payload) % 8)
    major, minor = map(int, version.split("."))
    sizes = (0, 0) if compression == "none" else (len(payload), claimed or len(data))
    # The header of PTX ends with the place and the size of the compiler's options.
    options = struct.pack("<II8x", 72, 0) if kind == PTX else b""
    fields = (kind, 0x101, 64 + len(options), len(padded), sizes[0], 64 if options else 0)
    fields += (minor, major, arch, FLAGS[compression], sizes[1])
    return struct.pack("<HHIQIIHHI8xQ8xQ", *fields) + options + padded


def ptx_entry(version="7.8", arch=70, compression="lz4", **text):
    return entry(PTX, arch, ptx(version, arch, **text), version, compression)


def cubin_entry(arch, compression="none", cuda=118, code=b""):
    header = b"\x7fELF\2\1\1\x33\7" + struct.pack("<7xHHI24xI12x", 2, 190, cuda, arch)
    return entry(CUBIN, arch, header + code, compression=compression)


def fatbin(*entries):
    body = b"".join(entries)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def link(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    code = path.with_name(f"{path.name}.c")
    code.write_text(source)
    kind = ["-shared"] if ".so" in path.name else []
    compiler = layout.tool("x86_64-conda-linux-gnu-gcc")
    run(compiler, "-fPIC", *kind, code, "-Wl,--no-as-needed", *flags, "-o", path)
    code.unlink()
    return path


def library(path, code, *flags, section=".nv_fatbin", source="", soname=True):
    """Its gpu_code() gives the address of `code`, which lies in `section`."""
    source = (
        f'__attribute__((section("{section}"), aligned(8)))\n'
        f"static const unsigned char code[] = {{{','.join(map(str, code))}}};\n"
        f"const void* gpu_code(void) {{ return code; }}\n{source}\n"
    )
    return link(path, source, *flags, *([f"-Wl,-soname,{path.name}"] if soname else []))


def wheel(prefix):
    found = list(layout.CUDA_WHEELS.glob(f"{prefix}-*.whl"))
    if not found:
        unavailable(f"{layout.CUDA_WHEELS} has no {prefix}; `make test` fetches it")
    return found[0]


def real_library(prefix, folder):
    with zipfile.ZipFile(wheel(prefix)) as archive:
        member = max(archive.infolist(), key=lambda member: member.file_size)
        return folder / archive.extract(member, folder)


def cuobjdump(*arguments):
    return run(installed(layout.CUDA_TOOLS, "cuobjdump"), *arguments).stdout


def report(machine, *arguments, status=None, **options):
    result = oldflame("--emulate", machine, *arguments, "--json", check=False, **options)
    assert result.returncode in ((0, 1) if status is None else (status,)), result.output
    return json.loads(result.stdout)


def only_file(machine, path, **options):
    (file,) = report(machine, "inspect", path, **options)["files"]
    return file
