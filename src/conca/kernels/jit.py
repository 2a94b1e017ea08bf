"""How kernels are compiled and cached."""

import contextlib
import functools
import hashlib
import pickle
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.core.types import Type
lazy from numba.core.base import BaseContext
lazy from numba.core.compiler import CompileResult

from conca.runtime.clock import pause_clock
from conca.runtime.progress import print_compile_notice

# Without Numba's runtime a kernel cannot allocate, but it has no reference counting and loads in
# milliseconds. NumPy's error model removes the zero check from every division.
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
INLINE_OPTIONS = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}

_CHECKSUM_BYTE_COUNT = 4

#: The cache directory of each subpackage of `conca.kernels` that has a writable one, by its name.
_cache_directories: dict[str, Path] = {}
_compiled_groups: set[str] = set()


def kernel(function: Callable[..., Any]) -> Dispatcher:
    """Decorate an entry point: compiled on first call, cached on disk, and run without the GIL.

    The caller allocates all arrays.
    """
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no writable cache directory: compile in each process
        dispatcher._cache = _DependencyAwareCache(function)
        package_name = Path(function.__code__.co_filename).parent.name
        _cache_directories[package_name] = Path(dispatcher._cache.cache_path)
    compile_for_arguments = dispatcher._compile_for_args

    def compile_with_paused_clock(*arguments: object) -> Callable[..., Any]:
        if not isinstance(dispatcher._cache, _DependencyAwareCache):
            print_compile_notice()
        with pause_clock():
            return compile_for_arguments(*arguments)

    dispatcher._compile_for_args = compile_with_paused_clock
    return dispatcher


def inline(function: Callable[..., Any]) -> Dispatcher:
    """Decorate a function that only compiled code calls. It may take and return SIMD vectors."""
    return numba.njit(**INLINE_OPTIONS)(function)


def compile_group(package_name: str, group_name: str, call_kernels: Callable[[], object]) -> None:
    """Run `call_kernels`, unless a marker file shows that its kernels are already cached.

    A search reaches some kernels only with certain seeds or time limits. Compiling them together
    keeps a later run from pausing for seconds; it loads just those that it calls, in milliseconds.
    `package_name` is the subpackage of `conca.kernels` that defines them.
    """
    if group_name in _compiled_groups or package_name not in _cache_directories:
        return
    marker_path = _cache_directories[package_name] / f"{group_name}.{_hash_package(package_name)}"
    if not marker_path.exists():
        with pause_clock():
            call_kernels()
        with contextlib.suppress(OSError):  # the next process then loads the group again
            marker_path.touch()
    _compiled_groups.add(group_name)


@functools.cache
def _hash_package(package_name: str) -> str:
    """Hash everything that invalidates the cached kernels of a subpackage of `conca.kernels`."""
    paths = sorted((Path(__file__).parent / package_name).glob("*.py"))
    cpu_description = cpu_target.target_context.codegen().magic_tuple()
    key = (sys.version, numba.__version__, cpu_description, [*map(_hash_sources, paths)])
    return hashlib.sha256(repr(key).encode()).hexdigest()[:16]


class _VerifiedCacheFile(IndexDataCacheFile):
    """Numba's cache files, of which a corrupt one is a cache miss and is then overwritten."""

    def _load_index(self) -> dict[object, str]:
        try:
            return dict(super()._load_index())
        except Exception:  # unpickling corrupt bytes can raise any exception type
            return {}

    def _dump(self, obj: object) -> bytes:
        content = super()._dump(obj)
        return content + _compute_checksum(content)  # `pickle` ignores trailing bytes

    def _load_data(self, name: str) -> object:
        # Corrupt machine code can unpickle without error, and then crash or miscompute.
        content = Path(self._data_path(name)).read_bytes()
        checksum = content[-_CHECKSUM_BYTE_COUNT:]
        payload = content[:-_CHECKSUM_BYTE_COUNT]
        return pickle.loads(payload) if payload and checksum == _compute_checksum(payload) else None


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTE_COUNT)


class _DependencyAwareCache(FunctionCache):
    """Numba's cache, invalidated also by a change in any file that the kernel inlines from."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = _hash_sources(Path(function.__code__.co_filename))
        self._cache_file = _VerifiedCacheFile(
            self._cache_path, self._impl.filename_base, source_stamp
        )

    def load_overload(
        self, sig: tuple[Type, ...], target_context: BaseContext
    ) -> CompileResult | None:
        # The base method first imports the whole compiler, which cached code does not need.
        with self._guard_against_spurious_io_errors():
            compiled = self._load_overload(sig, target_context)
            # Processes that save two signatures concurrently can index one under the other's key.
            if compiled is not None and compiled.signature.args == tuple(sig):
                return compiled
        print_compile_notice()
        return None

    def save_overload(self, sig: tuple[Type, ...], data: CompileResult) -> None:
        with contextlib.suppress(OSError):  # a full disk causes a recompilation, not a failure
            super().save_overload(sig, data)


@functools.cache
def _hash_sources(path: Path) -> str:
    """Hash a source file and, recursively, the kernel modules that it imports names from."""
    source = path.read_text(encoding="utf-8")
    module_names = re.findall(r"^from conca\.kernels\.([\w.]+) import", source, re.MULTILINE)
    imported_paths = [
        Path(__file__).parent / f"{name.replace('.', '/')}.py" for name in module_names
    ]
    combined = "".join([source, *map(_hash_sources, imported_paths)])
    return hashlib.sha256(combined.encode()).hexdigest()
