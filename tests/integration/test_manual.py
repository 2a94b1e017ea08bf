"""The code in the manual and the examples runs, and the manual's links resolve."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.forked_python import run_forked_python

from conca.lab import datasets

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r"^```(.*?)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = [path for path in sorted((ROOT / "examples").glob("*.py")) if path.stem != "demo"]
# Commands run in the process of the page's Python blocks, to avoid one start-up each.
COMMANDS = """
import sys, conca.cli
for sys.argv in {}:
    try:
        conca.cli.main()
    except SystemExit as exit_request:
        assert not exit_request.code, sys.argv
"""


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def find_code_blocks(page, language):
    return [code for label, code in FENCE.findall(page.read_text()) if label == language]


def parse_shell_lines(page):
    text = "".join(find_code_blocks(page, "sh")).replace("\\\n", "")
    parsed_lines = [shlex.split(line, comments=True) for line in text.splitlines()]
    return [tokens for tokens in parsed_lines if tokens]


def find_commands(page):
    """`conca lab` runs until it is interrupted, and is tested in tests/lab."""
    return [
        tokens for tokens in parse_shell_lines(page) if tokens[0] == "conca" and tokens[1] != "lab"
    ]


@pytest.fixture
def working_directory(tmp_path):
    """A working directory with the input files that the pages assume."""
    names = {"Months": "tenure", "Payment": "PaymentMethod", "Renews": "Churn"}
    customers = datasets.generate_customers(120).rename(columns=names)
    customers[:100].to_csv(tmp_path / "customers.csv", index=False)
    customers[100:].drop(columns="Churn").to_csv(tmp_path / "new.csv", index=False)
    datasets.write_evenings(tmp_path / "evenings.csv")
    datasets.write_random_graph(tmp_path / "graph.txt", 12)
    (tmp_path / "cue.txt").write_text("##.##\n..#..\n.##..\n?????\n?????\n")
    return tmp_path


@parametrize_pages(
    [page for page in PAGES if find_code_blocks(page, "python") or find_commands(page)]
)
def test_code_blocks_run_in_order(page, working_directory):
    code = "\n".join(find_code_blocks(page, "python"))
    for library, pattern in ("torch", r"torch|conca\.neural"), ("distributed", "distributed"):
        if re.search(pattern, code):
            pytest.importorskip(library)
    run_forked_python(working_directory, "-c", code + COMMANDS.format(find_commands(page)))


@parametrize_pages(PAGES)
def test_every_code_block_has_a_tested_language(page):
    assert {label for label, _ in FENCE.findall(page.read_text())} <= {"python", "sh", "text"}
    if page.parent.name != "benchmarks":
        assert not re.findall(r"\n\n    \S.*", FENCE.sub("", page.read_text()))


@parametrize_pages([page for page in PAGES if find_code_blocks(page, "sh")])
def test_shell_commands_name_existing_targets_and_paths(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for tokens in parse_shell_lines(page):
        assert tokens[0] != "make" or tokens[1] in targets
        for token in tokens:
            if token.startswith(("benchmarks/", "examples/", "tests/", "tools/", ".ci/")):
                assert (ROOT / token).exists()


def find_anchors(page):
    titles = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@parametrize_pages(PAGES)
def test_relative_links_resolve(page):
    text = re.sub(r"`[^`]*`", "", FENCE.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in find_anchors(target)


def test_index_lists_every_page():
    index = (ROOT / "docs" / "README.md").read_text()
    pages = {page.name for page in (ROOT / "docs").glob("*.md")} - {"README.md"}
    assert {name for name in pages if f"({name})" not in index} == set()


def test_api_reference_is_current(tmp_path):
    pytest.importorskip("torch")
    run_forked_python(tmp_path, ROOT / "tools" / "api_reference.py", "api.md")
    assert (tmp_path / "api.md").read_text() == (ROOT / "docs" / "api.md").read_text(), "make docs"


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example_writes_a_png(example, tmp_path):
    if re.search(r"torch|conca\.neural", example.read_text()):
        pytest.importorskip("torch")
    run_forked_python(tmp_path, example, "--quick", "--out", "figure.png")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_demo_prints_a_prediction_and_a_cut(tmp_path):
    command = [sys.executable, ROOT / "examples" / "demo.py"]  # with no preloaded library
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "study makes a yes" in output
    assert int(re.search(r"cut weight: (\d+)", output)[1]) > 3500
    assert list(tmp_path.iterdir()) == []
