"""Readers of the output of dimod's `to_file`, `to_serializable` (as JSON) and `serialization.coo`.

dimod's loaders resize a model to fit any index, so one corrupt byte can exhaust the memory.
"""

import json
import re
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conca.formats.numeric_lines import NumericLines
from conca.formats.parsed_problem import ParsedProblem, check_problem_kind
from conca.ising.graph.coefficients import (
    MatrixEntries,
    check_problem_size,
    read_vector,
    validate_entries,
)
from conca.ising.labels import decode_label
from conca.ising.model import Ising
from conca.utils.exceptions import AmbiguousInputError
from conca.utils.validation import check_choice

_MAGIC_BYTES = b"DIMODBQM"
_VARTYPE_COMMENT = re.compile(r"^[ \t]*#.*?vartype *[:=][ \t]*(\S*)", re.MULTILINE | re.IGNORECASE)
_VARTYPE_BY_PROBLEM = {"qubo": "BINARY", "ising": "SPIN"}
_MAX_MAJOR_VERSION = 2
_PREAMBLE = struct.Struct("<BBI")  # major version, minor version, header length
_SECTION_HEADER = struct.Struct("<4sI")  # section name, section length
_BIAS_DTYPES = ("float32", "float64")
_INDEX_DTYPES = ("int32", "uint32", "int64", "uint64")


def parse_binary_bqm(data: bytes, problem: str | None) -> ParsedProblem:
    """Parse the output of `BinaryQuadraticModel.to_file`."""
    check_problem_kind(problem, "dimod", "ising")
    return _describe_model(partial(_read_binary, data))


def parse_text_bqm(text: str, problem: str | None) -> ParsedProblem:
    """Parse JSON or COO text. `problem` gives the vartype of a COO file that does not state it."""
    if text.lstrip().startswith("{"):
        check_problem_kind(problem, "dimod", "ising")
        return _describe_model(lambda: _read_json(json.loads(text)))
    match = _VARTYPE_COMMENT.search(text)
    if match:
        check_problem_kind(problem, "dimod", "ising")
        vartype = match[1].upper()
    elif problem in _VARTYPE_BY_PROBLEM:
        vartype = _VARTYPE_BY_PROBLEM[problem]
    else:
        ambiguity = "the COO file has no line '# vartype=', so its variables may be 0/1 or ±1"
        raise AmbiguousInputError(ambiguity, "problem", tuple(_VARTYPE_BY_PROBLEM))
    return _describe_model(partial(_read_coo, text, vartype))


def _describe_model(read_model: Callable[[], Ising]) -> ParsedProblem:
    try:
        model = read_model()
    except (LookupError, TypeError, OverflowError, RecursionError, struct.error) as error:
        raise ValueError(f"not a valid dimod BinaryQuadraticModel ({error!r})") from error
    return ParsedProblem("dimod", "energy", False, lambda: model)


def _create_model(
    entries: MatrixEntries, linear: ArrayLike | None, offset: float, vartype: str
) -> Ising:
    """Validate the parsed parts. If `linear` is None, the diagonal has the linear biases."""
    labels = tuple(map(decode_label, entries.variables or ()))
    if len(set(labels)) != entries.variable_count:
        raise ValueError(
            f"the model has {len(set(labels)):,} distinct labels, "
            f"expected {entries.variable_count:,}: one per variable"
        )
    entries = validate_entries(entries._replace(variables=labels), "the model")
    if linear is not None:
        linear = read_vector(linear, len(labels), "the linear bias", labels)
    is_binary = check_choice("vartype", vartype, ("SPIN", "BINARY")) == "BINARY"
    return Ising.from_entries(entries, offset, is_binary=is_binary, linear=linear)


def _read_records(data: bytes, start: int, fields: list[tuple[str, str]], count: int) -> np.ndarray:
    dtype = np.dtype(fields)
    byte_count = count * dtype.itemsize
    if not 0 <= byte_count <= len(data) - start:
        raise ValueError(
            f"the header declares {byte_count:,} bytes at offset {start:,}, but the file has "
            f"{len(data):,} bytes: it may be truncated"
        )
    return np.frombuffer(data, dtype, count, start)


def _read_binary(data: bytes) -> Ising:
    major_version, _, header_length = _PREAMBLE.unpack_from(data, len(_MAGIC_BYTES))
    if major_version > _MAX_MAJOR_VERSION:
        raise ValueError(
            f"the dimod format version is {major_version}, expected at most {_MAX_MAJOR_VERSION}: "
            f"write the file with to_file(version={_MAX_MAJOR_VERSION})"
        )
    cursor = len(_MAGIC_BYTES) + _PREAMBLE.size
    header = json.loads(data[cursor : cursor + header_length])
    cursor += header_length
    variable_count, coupling_count = header["shape"]
    check_problem_size("the header", variable_count, coupling_count)
    bias_field = ("bias", check_choice("dtype", header["dtype"], _BIAS_DTYPES))
    start_field = ("start", check_choice("ntype", header["ntype"], _INDEX_DTYPES))
    index_field = ("index", check_choice("itype", header["itype"], _INDEX_DTYPES))

    # The body is the offset, then the CSR rows, with each coupling under both of its variables.
    neighbor_count = 2 * coupling_count
    offset = _read_records(data, cursor, [bias_field], 1)
    cursor += offset.nbytes
    linear = _read_records(data, cursor, [start_field, bias_field], variable_count)
    cursor += linear.nbytes
    neighbors = _read_records(data, cursor, [index_field, bias_field], neighbor_count)
    cursor += neighbors.nbytes

    degrees = np.diff(linear["start"], append=neighbor_count).astype(np.int64)
    if (degrees < 0).any() or degrees.sum() != neighbor_count:
        raise ValueError(
            f"the neighborhood offsets do not increase from 0 to {neighbor_count:,}, "
            "as the header requires: the file is corrupt"
        )
    labels = header["variables"] or range(variable_count)
    if labels is True:  # version 2 stores the labels in a trailing section
        _, section_length = _SECTION_HEADER.unpack_from(data, cursor)
        cursor += _SECTION_HEADER.size
        labels = json.loads(data[cursor : cursor + section_length])
    entries = MatrixEntries(
        variable_count,
        rows=np.repeat(np.arange(variable_count), degrees),
        columns=neighbors["index"].astype(np.int64),
        values=neighbors["bias"].astype(np.float64) / 2,
        variables=tuple(labels),
    )
    return _create_model(entries, linear["bias"], float(offset["bias"][0]), header["vartype"])


def _read_json(document: dict[str, Any]) -> Ising:
    labels = tuple(document["variable_labels"])
    entries = MatrixEntries(
        len(labels),
        rows=np.array(document["quadratic_head"], np.int64),
        columns=np.array(document["quadratic_tail"], np.int64),
        values=document["quadratic_biases"],
        variables=labels,
    )
    return _create_model(
        entries, document["linear_biases"], document["offset"], document["variable_type"]
    )


def _read_coo(text: str, vartype: str) -> Ising:
    lines = replace(NumericLines.from_text(text), are_tabs_blanks=True)
    table = lines.parse_table(3)
    endpoint_labels = lines.extract_indices(table, index_base=0, index_count=2**53)
    labels, (rows, columns) = np.unique(endpoint_labels, return_inverse=True)
    entries = MatrixEntries(len(labels), rows, columns, table[:, 2], tuple(labels.tolist()))
    return _create_model(entries, None, 0, vartype)
