"""The `conca potts` commands."""

import os
from pathlib import Path

import click
lazy import numpy as np
lazy import pandas as pd

import conca
from conca.cli.files import check_output_path
from conca.cli.group import CommandGroup
from conca.cli.options import PATH_TYPE, jobs_option, json_option, output_option, seed_option
from conca.cli.output import format_count, format_table, print_result
lazy from conca.io.files import open_output
lazy from conca.sequences.parameters import rank_contacts

potts_commands = CommandGroup(
    "potts",
    help="Fit a Potts model to a sequence alignment: contacts, mutations and new sequences.",
)

machine_argument = click.argument(
    "path", type=PATH_TYPE, metavar="MODEL", help="A model file written by conca potts fit."
)
table_output_option = click.option(
    "--output", "-o", type=PATH_TYPE, metavar="OUT", help="Write a table to this file instead."
)


@potts_commands.command("fit")
@click.argument(
    "path",
    type=PATH_TYPE,
    metavar="ALIGNMENT",
    help="FASTA, A2M, A3M or Stockholm, gzipped or not.",
)
@output_option
@click.option(
    "--method",
    default="auto",
    show_default=True,
    help="auto, or pseudo_likelihood: faster, for contacts and mutations.",
)
@click.option("--format", help="fasta, a2m, a3m or stockholm.  [default: detect]")
@click.option("--molecule", help="protein, dna or rna.  [default: detect]")
@seed_option
@jobs_option
@json_option
def fit_alignment(
    *,
    path: Path,
    output_path: Path,
    method: str,
    format: str | None,
    molecule: str | None,
    seed: int | None,
    n_jobs: int | None,
    as_json: bool,
) -> None:
    """Fit a model to an alignment, and save it."""
    check_output_path(output_path, path)
    alignment = conca.read_alignment(path, format=format, molecule=molecule)
    machine = conca.PottsMachine(method, seed, n_jobs).fit(alignment)
    conca.save(machine, output_path)
    has_pearson = machine.pearson_ is not None and np.isfinite(machine.pearson_)
    result = {
        "sequences": len(alignment),
        "columns": len(alignment[0]),
        "molecule": alignment.molecule,
        "effective_sequences": float(machine.sequence_weights_.sum()),
        "pearson": machine.pearson_ if has_pearson else None,
    }
    lines = [
        f"Read {format_count(len(alignment), f'{alignment.molecule} sequence')} of "
        f"{format_count(len(alignment[0]), 'column')}, {result['effective_sequences']:,.1f} "
        "after reweighting"
    ]
    if has_pearson:
        lines.append(f"Pearson correlation with the data's correlations: {machine.pearson_:.3f}")
    print_result(as_json, result, "\n".join([*lines, f"Saved {output_path}"]), output_path)


@potts_commands.command("contacts")
@machine_argument
@click.option(
    "-n", "count", type=int, help="The number of pairs.  [default: one per column; all with -o]"
)
@click.option(
    "--min-separation",
    type=int,
    default=5,
    show_default=True,
    help="Skip pairs of columns that are closer than this.",
)
@table_output_option
@json_option
def predict_contacts(
    *, path: Path, count: int | None, min_separation: int, output: Path | None, as_json: bool
) -> None:
    """List the likeliest contacts. Positions count from 1."""
    scores = _load_machine(path, output).score_contacts()
    if count is None and output is None:
        count = len(scores)
    first, second = rank_contacts(scores, count, min_separation)
    table = pd.DataFrame({"i": first + 1, "j": second + 1, "score": scores[first, second]})
    _output_table("contacts", table, output, as_json=as_json)


# An aligned WILD_TYPE can start with the gap "-", which Click would parse as an option.
@potts_commands.command("mutations", context_settings={"ignore_unknown_options": True})
@machine_argument
@click.argument(
    "wild_type", metavar="WILD_TYPE", help="An aligned sequence, or a file that starts with it."
)
@table_output_option
@json_option
def scan_mutations(*, path: Path, wild_type: str, output: Path | None, as_json: bool) -> None:
    """Score each substitution as log P(mutant) - log P(wild type). Positions count from 1."""
    machine = _load_machine(path, output)
    encoding = machine.encoding_
    if os.path.exists(wild_type):
        if output:
            check_output_path(output, Path(wild_type))
        wild_type = conca.read_alignment(wild_type, molecule=encoding.molecule)[0]
    elif len(wild_type) != encoding.column_count:
        raise ValueError(
            f"WILD_TYPE {wild_type!r} is not an existing file, and as a sequence it has "
            f"{len(wild_type)} columns, expected {encoding.column_count}: correct the path, or "
            "align the sequence to the training sequences"
        )
    scores = machine.score_mutations(wild_type).stack()
    table = scores.rename("score").reset_index()
    residues = np.take(encoding.symbols, encoding.encode_rows([wild_type], "wild_type")[0])
    table.insert(1, "wild_type", residues[table["position"]])
    table["position"] += 1
    _output_table(
        "mutations", table[table["symbol"] != table["wild_type"]], output, as_json=as_json
    )


@potts_commands.command("sample")
@machine_argument
@click.option(
    "-n", "count", type=int, default=10, show_default=True, help="The number of sequences."
)
@click.option(
    "--temperature",
    type=float,
    default=1.0,
    show_default=True,
    help="Below 1, sequences are more probable and less diverse.",
)
@click.option("--output", "-o", type=PATH_TYPE, metavar="OUT", help="The FASTA file to write.")
@seed_option
@jobs_option
@json_option
def sample_sequences(
    *,
    path: Path,
    count: int,
    temperature: float,
    output: Path | None,
    seed: int | None,
    n_jobs: int | None,
    as_json: bool,
) -> None:
    """Draw new sequences, as aligned FASTA."""
    machine = _load_machine(path, output).set_params(n_jobs=n_jobs)
    if machine.alphabet_ is None:
        raise ValueError(f"{path} was fitted to integers, which FASTA cannot store: use Python")
    sequences = machine.sample(count, seed, temperature=temperature)
    text = "\n".join(f">sample_{number}\n{row}" for number, row in enumerate(sequences, start=1))
    if output:
        with open_output(output) as file:
            file.write(f"{text}\n".encode())
        text = f"Wrote {format_count(count, 'sequence')} to {output}"
    print_result(as_json, {"sequences": sequences}, text, output)


def _load_machine(path: Path, output: Path | None) -> conca.PottsMachine:
    if output:
        check_output_path(output, path)
    machine = conca.load(path)
    if not isinstance(machine, conca.PottsMachine):
        raise ValueError(
            f"{path} contains a {type(machine).__name__}, expected a PottsMachine: create one "
            "with conca potts fit"
        )
    return machine


def _output_table(name: str, table: pd.DataFrame, output: Path | None, *, as_json: bool) -> None:
    """Write `table`, whose last column is a score, to `output`, or else print it."""
    if output:
        conca.write_table(table, output)
        text = f"Wrote {len(table):,} {name} to {output}"
    else:
        rows = [(*cells, f"{score:.4f}") for *cells, score in table.itertuples(index=False)]
        text = format_table([list(table.columns), *rows])
    print_result(as_json, {name: table.to_dict("records")}, text, output)
