"""Input just above each documented limit.

Run as a script, it tries each case within 2 GB of memory, and prints its error and its duration.
"""

import gzip
import importlib.util
import json
import multiprocessing
import os
import resource
import tempfile
import time
import zipfile
import zlib
from functools import partial
from pathlib import Path

os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # as the command line does

import dimod
import numpy as np
import pandas as pd
import pyarrow
from PIL import Image
from pyarrow import parquet
from scipy import sparse

import conca
from conca.hopfield.formats.reader import read_cue

MAX_MEMORY_BYTES = 2 * 10**9
rng = np.random.default_rng(0)


class Case:
    """`function(*arguments)` must raise a ValueError that states `limit`."""

    def __init__(self, name, limit, function, *arguments):
        self.name = name
        self.limit = limit if isinstance(limit, str) else f"{limit:,}"
        self.call = partial(function, *arguments)


def write_repeated(path, header, block=b"", repeat_count=0):
    with open(path, "wb") as file:
        file.write(header)
        for _ in range(repeat_count):
            file.write(block)
    return path


def write_sparse_file(path):
    with open(path, "wb") as file:
        file.truncate(2**30 + 1)
    return path


def write_large_gzip(path):
    """Write one gzip member of just over 1 GiB, by repeating one independent deflate block."""
    block = b"1 2 1\n" * 2**20
    block_count = 171
    compressor = zlib.compressobj(wbits=-15)
    compressed_block = compressor.compress(block) + compressor.flush(zlib.Z_FULL_FLUSH)
    write_repeated(path, gzip.compress(b"")[:10], compressed_block, block_count)
    checksum = 0
    for _ in range(block_count):
        checksum = zlib.crc32(block, checksum)
    trailer = np.array([checksum, block_count * len(block)], "<u4").tobytes()
    with open(path, "ab") as file:
        file.write(compressor.flush() + trailer)
    return path


def draw_bits(*shape):
    return rng.integers(0, 2, shape, np.int8)


def generate_file_cases(directory):
    path = directory / "input"
    yield Case("table bytes", "1,024 MiB", conca.read_table, write_sparse_file(path))
    yield Case("problem bytes", "1,024 MiB", conca.read_problem, path)
    yield Case("gzip bytes", "1,024 MiB", conca.read_problem, write_large_gzip(path))
    write_repeated(path, b"", (b"0,1," * 49 + b"1,0\n") * 10**4, 201)
    yield Case("CSV cells", 2 * 10**8, conca.read_table, path)
    write_repeated(path, b"", b"1," * 16384 + b"1\n", 1000)
    yield Case("CSV columns", 16384, conca.read_table, path)
    column = pyarrow.array([0, 0], pyarrow.int8())
    parquet.write_table(pyarrow.table({str(index): column for index in range(16385)}), path)
    yield Case("Parquet columns", 16384, conca.read_table, path)

    workbook_path = directory / "input.xlsx"
    with pd.ExcelWriter(workbook_path) as workbook:
        for row, column in (0, 0), (2**20 - 2, 100):
            pd.DataFrame([[1]]).to_excel(workbook, startrow=row, startcol=column)
    yield Case("sheet cells", "100000000", conca.read_table, workbook_path)
    with zipfile.ZipFile(workbook_path, "a") as workbook:
        workbook.writestr("xl/worksheets/sheet2.xml", b"")
        workbook.filelist[-1].file_size = 2**30
    yield Case("workbook bytes", "1,024 MiB", conca.read_table, workbook_path)

    matrix_market_header = b"%%MatrixMarket matrix array real general\n20000 20000\n"
    for name, limit, header in [
        ("graph nodes", 10**7, b"10000001 20000000\n"),
        ("graph edges", 2 * 10**8, b"100000 200000001\n"),
        ("CNF variables", 10**7, b"p cnf 10000001 20000000\n"),
        ("DIMACS nodes", 10**7, b"p edge 10000001 20000000\n"),
        ("qbsolv nodes", 10**7, b"p qubo 0 10000001 0 20000000\n"),
        ("Matrix Market entries", 2 * 10**8, matrix_market_header),
    ]:
        write_repeated(path, header, b"1 2 1\n" * 10**6, 20)
        yield Case(name, limit, conca.read_problem, path)
    write_repeated(path, b">first\nAC\n", b">\nAC\n" * 10**6, 4)
    yield Case("alignment sequences", 4 * 10**6, conca.read_alignment, path)
    yield Case("grid bytes", "16 MiB", read_cue, write_repeated(path, b"#", b"#" * 2**20, 16))
    Image.new("1", (2049, 2048)).save(directory / "input.png")
    yield Case("image pixels", 2**22, read_cue, directory / "input.png")


def create_large_cqm():
    cqm = dimod.CQM()
    cqm.add_variables("BINARY", range(5 * 10**6 + 1))
    return cqm


def generate_cqm_cases():
    yield Case("CQM variables", 5 * 10**6, conca.minimize, create_large_cqm())


def generate_array_cases():
    yield Case("Ising variables", 10**7, conca.Ising, sparse.coo_array((10**7 + 1,) * 2))
    yield Case("Ising entries", 2 * 10**8, conca.Ising, np.ones((14200, 14200), np.int8))
    yield Case("Potts states", 32767, conca.Potts, {}, np.zeros((1, 32768)))
    yield Case("Potts variables", 10**8, conca.Potts, {(0, 10**8): np.eye(2)})
    yield Case("alignment columns", 32000, conca.PottsMachine().fit, draw_bits(10, 16001))
    yield Case("samples", 10**8, conca.sample, conca.Ising([[0]]), 10**8 + 1)
    yield Case("sampled values", 10**10, conca.sample, conca.Ising(np.eye(200, k=1)), 10**8)
    yield Case("Hopfield cells", 10**8, conca.Hopfield().fit, draw_bits(101, 10**6))
    yield Case("Hopfield matrix", 10**4, conca.minimize, conca.Hopfield().fit(draw_bits(2, 10001)))
    yield Case("MPF neurons", 4096, conca.Hopfield(rule="mpf").fit, draw_bits(2, 4097))
    yield Case("Storkey load", 20, conca.Hopfield(rule="storkey").fit, draw_bits(2001, 100))
    yield Case("degree", 50, conca.DenseHopfield("polynomial", degree=51).fit, draw_bits(2, 9))
    yield Case("RBM weights", 10**8, conca.RBM(10**5 + 1).fit, draw_bits(100, 1000))
    yield Case("RBM levels", 10**4, conca.RBM(units="categorical").fit, [[0], [10000]])
    yield Case("pairwise weights", 10**8, conca.BoltzmannMachine().fit, draw_bits(100, 10001))
    yield Case("DBM weights", 10**8, conca.DeepBoltzmannMachine((5000, 5000)).fit, draw_bits(9, 9))
    yield Case("neuron inputs", 5000, conca.Neuron().fit, draw_bits(100, 5001), np.arange(100) % 2)


def generate_table_cases():
    yield Case("model columns", 1000, conca.TableModel().fit, draw_bits(1000, 1001))
    frame = pd.DataFrame({"name": np.arange(20001).astype(str), "y": draw_bits(20001)})
    yield Case("levels", 20000, conca.TableModel(roles={"name": "category"}).fit, frame)
    frame = pd.DataFrame(rng.integers(200, size=(260_000, 2)).astype(str))
    neuron = conca.TableNeuron(roles={0: "category", 1: "category"})
    yield Case("neuron cells", 10**8, neuron.fit, frame.assign(y=draw_bits(260_000)))
    model = conca.TableModel().fit(rng.choice(list("abcdefghijklm"), (60, 6)))
    yield Case("advice options", 200_000, model.advise, {}, [0, 1, 2, 3, 4], {5: "a"})
    max_row_count = 2 * 10**8 // 6
    yield Case("synthetic rows", max_row_count, model.sample, max_row_count + 1)


def generate_neural_cases():
    if not importlib.util.find_spec("torch"):
        return
    # torch's CUDA libraries alone map over 2 GB, so these cases limit writable memory instead.
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    from conca.neural import EBM, JEPA, ConditionalEBM, Diffusion, Energy

    yield Case("energy variables", 2**20, Energy, lambda x: x.square().sum(1), 2**20 + 1)
    for estimator in EBM(), Diffusion(), JEPA():
        name = f"{type(estimator).__name__} pixels"
        yield Case(name, 16384, estimator.fit, draw_bits(200, 129, 128))
    labels = np.arange(10_001).astype(str)
    yield Case("labels", 10**4, ConditionalEBM().fit, draw_bits(10_001, 3), labels)
    model = JEPA(n_steps=0).fit(draw_bits(9, 2), actions=draw_bits(9), next_states=draw_bits(9, 2))
    yield Case("plan horizon", 1000, model.plan, [0, 0], [1, 1], 1001)


def run_case(case, directory):
    start_time = time.perf_counter()
    message = None
    try:
        case.call()
    except ValueError as error:
        message = str(error).replace(directory, "")
    seconds = round(time.perf_counter() - start_time, 2)
    return {"name": case.name, "limit": case.limit, "seconds": seconds, "message": message}


def run_cases(generate_cases, directory):
    resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, resource.RLIM_INFINITY))
    for case in generate_cases():
        print(json.dumps(run_case(case, directory)), flush=True)
        del case  # frees its input before the next one is allocated


def main():
    # Each group has its own process, because a large input leaves the address space fragmented.
    # The fork server imports this module once for all groups.
    context = multiprocessing.get_context("forkserver")
    with tempfile.TemporaryDirectory() as directory:
        for generate_cases in [
            generate_cqm_cases,
            generate_array_cases,
            partial(generate_file_cases, Path(directory)),
            generate_table_cases,
            generate_neural_cases,
        ]:
            process = context.Process(target=run_cases, args=(generate_cases, directory))
            process.start()
            process.join()
            if process.exitcode:
                raise SystemExit(process.exitcode)


if __name__ == "__main__":
    main()
