"""Each corruption of a file raises a ValueError, or gives a result that is checked here."""

import copy
import gzip
import io
import os
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.saved_models import compute_answers, parametrize_model_paths, skip_if_unavailable

import conca
from conca.hopfield.formats.reader import read_cue
from conca.io.model_file import SavedModel, read_model, write_model

# Set the variable for a longer search than CI's.
TRIAL_COUNT = int(os.environ.get("CONCA_CORRUPTION_TRIALS", "40"))
FRAME = pd.DataFrame({"name": ["a", "b", None], "size": [1.5, 2, 3], "day": pd.Timestamp(0)})
IMAGE = Image.fromarray(np.eye(9, dtype=np.uint8) * 255)

pytestmark = pytest.mark.filterwarnings("ignore")


def corrupt_bytes(content, rng):
    corrupted = bytearray(content[: rng.integers(1, 5 * len(content))])
    for index in rng.integers(len(corrupted), size=rng.integers(1, 4)):
        corrupted[index] = rng.choice([0, 255, 57, rng.integers(256)])
    return bytes(corrupted)


def corrupt_archive_member(workbook, rng):
    """Corrupt one XML file, and keep the archive's checksums valid."""
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook)) as source, zipfile.ZipFile(output, "w") as target:
        suffix = rng.choice(["sheet1.xml", "sheet1.xml", "sharedStrings.xml", "workbook.xml"])
        for name in source.namelist():
            member = source.read(name)
            target.writestr(name, corrupt_bytes(member, rng) if name.endswith(suffix) else member)
    return output.getvalue()


def read_corrupted_copies(path, corrupt, read):
    """Return the results of the copies that `read` accepts. Each rejection must name the file."""
    content = path.read_bytes()
    rng = np.random.default_rng(0)
    results = []
    messages = []
    for _ in range(3 * TRIAL_COUNT):
        path.write_bytes(corrupt(content, rng))
        try:
            results.append(read(path))
        except ValueError as error:
            messages.append(str(error))
    assert messages
    assert [message for message in messages if path.name not in message] == []
    return results


@pytest.mark.parametrize(
    ("name", "write"), [("t.xlsx", FRAME.to_excel), ("t.csv.gz", FRAME.to_csv)]
)
def test_table_with_checksums_is_rejected_or_unchanged(tmp_path, name, write):
    write(tmp_path / name)
    expected = conca.read_table(tmp_path / name)
    for frame in read_corrupted_copies(tmp_path / name, corrupt_bytes, conca.read_table):
        pd.testing.assert_frame_equal(frame, expected)


def test_gzipped_problem_is_rejected_or_unchanged(tmp_path):
    path = tmp_path / "graph.gz"
    path.write_bytes(gzip.compress(b"2 1\n1 2 1", mtime=0))
    expected = conca.read_problem(path).J.toarray()
    for model in read_corrupted_copies(path, corrupt_bytes, conca.read_problem):
        np.testing.assert_array_equal(model.J.toarray(), expected)


@pytest.mark.parametrize(
    ("name", "write", "corrupt"),
    [
        ("t.xlsx", FRAME.to_excel, corrupt_archive_member),
        ("t.parquet", FRAME.to_parquet, corrupt_bytes),
        ("t.csv", lambda path: FRAME.to_csv(path, encoding="utf-16"), corrupt_bytes),
    ],
)
def test_table_without_checksums_is_rejected_or_well_formed(tmp_path, name, write, corrupt):
    """Such a corruption can produce another valid table, so only the structure is checked."""
    write(tmp_path / name)
    for frame in read_corrupted_copies(tmp_path / name, corrupt, conca.read_table):
        assert frame.columns.is_unique
        assert frame.astype(str).to_numpy().shape == frame.shape
        assert len(frame) <= len(FRAME) + 4  # the header and 3 changed bytes can each add a row


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "jpg"])
def test_image_is_rejected_or_decoded_at_its_stored_size(tmp_path, suffix):
    def read_shapes(path):
        cue_shape = read_cue(path).shape
        with Image.open(path) as image:
            return cue_shape, (image.height, image.width)

    IMAGE.save(tmp_path / f"image.{suffix}")
    shapes = read_corrupted_copies(tmp_path / f"image.{suffix}", corrupt_bytes, read_shapes)
    assert [pair for pair in shapes if pair[0] != pair[1]] == []


def corrupt_array(array, rng):
    """Change the shape of `array`, or set one of its integers out of range."""
    corruption = rng.choice(["extend", "truncate", "replace", "reshape"])
    if array.size and array.ndim:
        if corruption in ("extend", "truncate"):
            axis = rng.integers(array.ndim)
            length = array.shape[axis]
            new_length = length + 1 if corruption == "extend" else rng.integers(length)
            return array.take(np.arange(new_length), axis, mode="wrap")
        if corruption == "replace" and array.dtype.kind in "iu":
            array = array.copy()
            value = np.array(rng.choice([-1, 100, 2**30])).astype(array.dtype)
            array.flat[rng.integers(array.size)] = value
            return array
    return array[None] if rng.random() < 0.5 else array.ravel()[1:]


def corrupt_setting(settings, rng):
    """Delete or replace one nested value, in place."""
    key = rng.choice(list(settings)) if isinstance(settings, dict) else rng.integers(len(settings))
    if isinstance(settings[key], dict | list) and settings[key] and rng.random() < 0.85:
        corrupt_setting(settings[key], rng)
    elif rng.random() < 0.3:
        del settings[key]
    else:
        settings[key] = [-1, 0, 1000, None, "x", []][rng.integers(6)]


def query_rewritten_model(path, class_name, arrays, settings):
    """Return the answers of a file with a valid checksum and this content, or None if rejected."""
    write_model(path, class_name, SavedModel(arrays, settings))
    try:
        return compute_answers(conca.load(path))
    except ValueError:
        return None


@parametrize_model_paths
def test_model_with_corrupt_array_is_rejected_or_answers_the_same(path, tmp_path):
    skip_if_unavailable(path)
    class_name, saved = read_model(path)
    expected = compute_answers(conca.load(path))
    rng = np.random.default_rng(0)
    for _ in range(TRIAL_COUNT // 2):
        name = rng.choice(list(saved.arrays))
        arrays = saved.arrays | {name: corrupt_array(saved.arrays[name], rng)}
        answers = query_rewritten_model(tmp_path / "model", class_name, arrays, saved.settings)
        if answers is None:
            continue
        if name == "patterns":  # other patterns are another valid memory
            refitted = conca.load(path).fit(conca.load(tmp_path / "model").patterns_)
            np.testing.assert_allclose(answers, compute_answers(refitted), err_msg=name)
        else:
            np.testing.assert_array_equal(answers, expected, err_msg=name)


@parametrize_model_paths
def test_model_with_corrupt_setting_is_rejected_or_answers_finitely(path, tmp_path):
    """A changed setting can describe another valid model, whose answers then differ."""
    class_name, saved = read_model(path)
    if "layout" in saved.settings:
        pytest.skip("the settings of a neural model reach no compiled kernel")
    expected = compute_answers(conca.load(path))
    rng = np.random.default_rng(0)
    for _ in range(TRIAL_COUNT // 2):
        settings = copy.deepcopy(saved.settings)
        corrupt_setting(settings, rng)
        answers = query_rewritten_model(tmp_path / "model", class_name, saved.arrays, settings)
        if answers is not None:
            assert len(answers) == len(expected), settings
            assert np.isfinite(answers).all(), settings
