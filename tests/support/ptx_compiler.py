"""Compiling PTX with a real driver's compiler."""

import ctypes


class CompileError(Exception):
    pass


def compile_ptx(jit, ptx, target):
    """The machine code, made through NVIDIA's documented nvPTXCompiler calls."""
    handle = ctypes.c_void_p()
    assert jit.nvPTXCompilerCreate(ctypes.byref(handle), ctypes.c_size_t(len(ptx)), ptx) == 0

    def fetch(what):
        size = ctypes.c_size_t()
        assert getattr(jit, f"nvPTXCompilerGet{what}Size")(handle, ctypes.byref(size)) == 0
        buffer = ctypes.create_string_buffer(size.value + 1)
        assert getattr(jit, f"nvPTXCompilerGet{what}")(handle, buffer) == 0
        return buffer.raw[: size.value]

    try:
        options = (ctypes.c_char_p * 1)(f"--gpu-name={target}".encode())
        if status := jit.nvPTXCompilerCompile(handle, len(options), options):
            raise CompileError(f"status {status}: {fetch('ErrorLog').decode()}")
        return fetch("CompiledProgram")
    finally:
        jit.nvPTXCompilerDestroy(ctypes.byref(handle))
