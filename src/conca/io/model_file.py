"""The model file: named arrays and JSON in one safetensors file. Reading it never runs code."""

import hashlib
import json
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from conca.io.files import GZIP_SIGNATURE, FilePath, get_input_status, read_bytes, write_bytes
from conca.io.permissions import record_input
from conca.io.streams import find_input_descriptor

#: Version 2 only adds keys to table models. A deserializer treats their absence as version 1.
FORMAT_VERSION = 2
#: The limit of the safetensors format on the JSON header, which contains the settings.
MAX_HEADER_BYTES = 100_000_000

_HEADER_LENGTH_BYTES = 8


@dataclass(frozen=True)
class SavedModel:
    """The content of a model file: numeric `arrays`, and JSON-serializable `settings`.

    The keys of both are part of the file format. A serializer spells each of them out, and never
    derives one from the name of a private attribute.
    """

    arrays: dict[str, np.ndarray]
    settings: dict[str, Any]


def serialize_random_state(random_state: object) -> int | None:
    """Return an integer seed as it is, and None for a generator, which a file cannot store."""
    return int(random_state) if isinstance(random_state, numbers.Integral) else None


def write_model(path: FilePath, class_name: str, saved: SavedModel) -> None:
    """Write a model file atomically."""
    arrays = {name: np.asarray(array, order="C") for name, array in saved.arrays.items()}
    header = json.dumps(
        {"version": FORMAT_VERSION, "kind": class_name, "settings": saved.settings},
        default=_to_json_value,
    )
    metadata = {"conca": header, "sha256": _compute_checksum(header, arrays)}
    try:
        content = safetensors.numpy.save(arrays, metadata)
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"cannot write {path} ({error}): the model's labels and settings take {len(header):,} "
            f"bytes, and a model file stores at most {MAX_HEADER_BYTES:,}: use shorter labels"
        ) from error
    write_bytes(path, content)


def read_model(path: FilePath) -> tuple[str, SavedModel]:
    """Return the class name that a model file stores, and its content."""
    content = None if _is_memory_mappable(path) else read_bytes(path)
    try:
        metadata, arrays = _map_tensors(path) if content is None else _parse_tensors(content)
        header = json.loads(metadata["conca"])
        is_supported = header["version"] <= FORMAT_VERSION
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a conca model file, or it is truncated") from error
    if not is_supported:
        raise ValueError(
            f"{path} has format version {header['version']}, and this release reads versions up "
            f"to {FORMAT_VERSION}: upgrade conca"
        )
    if metadata.get("sha256") != _compute_checksum(metadata["conca"], arrays):
        raise ValueError(f"{path} is corrupt: its content does not match its checksum")
    return header["kind"], SavedModel(arrays, header["settings"])


def _is_memory_mappable(path: FilePath) -> bool:
    """Return whether `path` is a readable, uncompressed regular file, which has no size limit."""
    if get_input_status(path) is None or find_input_descriptor(path) is not None:
        return False
    try:
        with open(path, "rb") as file:
            prefix = file.read(_HEADER_LENGTH_BYTES)
    except OSError:
        return False  # `read_bytes` reports the cause
    return not prefix.startswith(GZIP_SIGNATURE)


def _map_tensors(path: FilePath) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    """Return the metadata and the arrays of the safetensors file `path`."""
    record_input(get_input_status(path))
    with safetensors.safe_open(path, framework="numpy") as file:
        names = file.keys()
        return file.metadata() or {}, {name: file.get_tensor(name) for name in names}


def _parse_tensors(content: bytes) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    """Return the metadata and the arrays of the safetensors `content`."""
    arrays = safetensors.numpy.load(content)  # validates the header, but omits its metadata
    header_end = _HEADER_LENGTH_BYTES + int.from_bytes(content[:_HEADER_LENGTH_BYTES], "little")
    return json.loads(content[_HEADER_LENGTH_BYTES:header_end])["__metadata__"], arrays


def _compute_checksum(header: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()


def _to_json_value(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise ValueError(f"cannot save the value {value!r}: a model file stores numbers and text only")
