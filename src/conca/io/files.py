"""Size-limited reads and atomic writes of users' files."""

import contextlib
import gzip
import io
import math
import os
import secrets
import stat
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

lazy import chardet

from conca.io.permissions import record_input, restrict_mode
from conca.io.streams import FilePath as FilePath
from conca.io.streams import (
    find_input_descriptor,
    find_output_descriptor,
    get_regular_file_status,
)
from conca.utils.exceptions import EncodingError, ParameterError

MAX_FILE_BYTES = 2**30
GZIP_SIGNATURE = b"\x1f\x8b"

_READ_CHUNK_BYTES = 2**24
_MAX_GZIP_RATIO = 1032  # the highest compression ratio of the deflate format
_GZIP_LEVEL = 6  # the default of the gzip command
_DEFAULT_FILE_MODE = 0o666  # before the umask applies
_DETECTED_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_LEGACY_ENCODINGS = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "mac_roman"),
    *("gb18030", "big5hkscs", "euc_kr", "euc_jis_2004"),
)
# On tables of random words in nine Western languages, this ratio of the detector's confidences
# rejected under 1% of Windows-1252 files. The best score alone is often another Latin code page.
_MIN_CONFIDENCE_RATIO = 2.0


def check_file_size(byte_count: int, path: FilePath, message_suffix: str = "") -> None:
    """Raise `ValueError` if `byte_count` exceeds `MAX_FILE_BYTES`."""
    if byte_count > MAX_FILE_BYTES:
        limit = f"{MAX_FILE_BYTES // 2**20:,} MiB"
        raise ValueError(f"{path} is larger than the limit of {limit}{message_suffix}")


def get_input_status(path: FilePath) -> os.stat_result | None:
    """Return the status of the regular file that `read_bytes` would read, or None."""
    descriptor = find_input_descriptor(path)
    return get_regular_file_status(path if descriptor is None else descriptor)


def read_bytes(path: FilePath) -> bytes:
    """Return the content of a file, a pipe or "-", up to `MAX_FILE_BYTES` after decompression."""
    descriptor = find_input_descriptor(path)
    status = get_input_status(path)
    record_input(status)
    try:
        with open(path if descriptor is None else os.dup(descriptor), "rb", buffering=0) as file:
            if status is None:
                content = _read_stream(file, path)
            else:
                check_file_size(status.st_size, path)
                content = file.readall()  # one allocation, and no copy
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    return _decompress_gzip(content, path) if content.startswith(GZIP_SIGNATURE) else content


def _read_stream(stream: io.FileIO | gzip.GzipFile, path: FilePath) -> bytes:
    """Read a `stream` of unknown length, up to `MAX_FILE_BYTES`."""
    content = io.BytesIO()
    while content.write(stream.read(_READ_CHUNK_BYTES)):
        check_file_size(content.tell(), path)
    return content.getvalue()


def _decompress_gzip(content: bytes, path: FilePath) -> bytes:
    if len(content) * _MAX_GZIP_RATIO > MAX_FILE_BYTES:
        declared_size = int.from_bytes(content[-4:], "little")  # modulo 4 GiB
        check_file_size(declared_size, path, ", or is truncated")
    try:
        return _read_stream(gzip.GzipFile(fileobj=io.BytesIO(content)), path)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is a corrupt or truncated gzip file") from error


def is_ascii_text(data: bytes) -> bool:
    """Return whether `data` is ASCII without NUL, which would suggest UTF-16."""
    return data.isascii() and b"\0" not in data


def decode_text(data: bytes, path: FilePath, encoding: str | None = None) -> tuple[str, str]:
    """Return the text in `data` and its encoding, which is detected if `encoding` is None."""
    description = encoding or "UTF-8, UTF-16 or Windows-1252"
    if encoding is None and is_ascii_text(data):
        encoding = "ascii"  # saves importing the detector, which takes longer than most reads
    if encoding is None:
        detection = chardet.detect(
            data,
            include_encodings=_DETECTED_ENCODINGS,
            max_bytes=MAX_FILE_BYTES,
            compat_names=False,
        )
        encoding = detection["encoding"]
    if encoding is None:
        raise EncodingError(f"{path} is not text in {description}")
    try:
        return data.decode(encoding), encoding
    except UnicodeError as error:
        raise EncodingError(f"{path} is not text in {description}") from error
    except (LookupError, TypeError) as error:
        problem = f"must name a text codec, such as 'cp1250', got {encoding!r}"
        raise ParameterError("encoding", problem) from error


def find_likelier_encodings(data: bytes, encoding: str) -> list[str]:
    """Return the legacy encodings that fit `data` far better than `encoding`, the best first."""
    detections = chardet.detect_all(
        data,
        ignore_threshold=True,
        include_encodings=_LEGACY_ENCODINGS,
        max_bytes=MAX_FILE_BYTES,
        compat_names=False,
    )
    confidences = {str(entry["encoding"]): entry["confidence"] for entry in detections}
    threshold = _MIN_CONFIDENCE_RATIO * confidences.get(encoding, math.inf)
    return [name for name, confidence in confidences.items() if confidence > threshold]


@contextlib.contextmanager
def open_output(path: FilePath) -> Iterator[BinaryIO]:
    """Open `path` for writing bytes, which are compressed if its name ends in ".gz".

    A regular file is replaced atomically. "-", /dev/stdout, a pipe or a device is a stream.
    """
    name = Path(path).name
    descriptor = find_output_descriptor(path)
    with _translate_write_errors(path), contextlib.ExitStack() as stack:
        destination: FilePath | int = path
        if descriptor is not None:
            if sys.stdout is not None:
                sys.stdout.flush()  # earlier `print` calls precede this output
            destination = os.dup(descriptor)
        elif Path(path).is_file() or not Path(path).exists():
            destination = stack.enter_context(replace_atomically(path))
        file: BinaryIO = stack.enter_context(open(destination, "wb"))
        if name.lower().endswith(".gz"):
            compressor = gzip.GzipFile(name[:-3], "wb", _GZIP_LEVEL, file, mtime=0)
            file = cast(BinaryIO, stack.enter_context(compressor))
        yield file


def write_bytes(path: FilePath, content: bytes) -> None:
    """Write `content` to `open_output(path)`."""
    with open_output(path) as file:
        file.write(content)


@contextlib.contextmanager
def replace_atomically(path: FilePath) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and rename it to `path` on success."""
    target_path = Path(path).resolve()  # replace the target of a symbolic link, not the link
    target_status = get_regular_file_status(target_path)
    if target_status is None and target_path.exists():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    temporary_path = target_path.with_name(f".{secrets.token_hex(6)}.{target_path.name[-50:]}")
    with _translate_write_errors(path):
        try:
            mode = _create_private_file(temporary_path, target_status)
            yield temporary_path
            with open(temporary_path, "rb+") as file:
                os.fsync(file.fileno())
            with contextlib.suppress(PermissionError):  # FAT and some network file systems
                temporary_path.chmod(mode)
            temporary_path.replace(target_path)
        finally:
            temporary_path.unlink(missing_ok=True)


def _create_private_file(path: Path, target_status: os.stat_result | None) -> int:
    """Create `path` with access for its owner only, and return the mode of the complete file.

    That mode and the group come from `target_status`, the file to replace, if there is one.
    """
    path.touch(restrict_mode(_DEFAULT_FILE_MODE), exist_ok=False)
    mode = stat.S_IMODE((target_status or path.stat()).st_mode)
    with contextlib.suppress(PermissionError):
        path.chmod(stat.S_IRUSR | stat.S_IWUSR)
        if target_status is not None and hasattr(os, "chown"):
            os.chown(path, -1, target_status.st_gid)
    return restrict_mode(mode, path.stat().st_gid)


@contextlib.contextmanager
def _translate_write_errors(path: FilePath) -> Iterator[None]:
    """Convert an `OSError` to a `ValueError` that names `path`. A closed pipe is no such error."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror or error}") from error
