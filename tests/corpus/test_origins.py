"""Where documents come from, their other fields, and choosing among them before sentences."""

import gzip
import json
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from albert_prep.config.sources import Source
from albert_prep.corpus.batch import TextBatch
from albert_prep.corpus.checks import field_names
from albert_prep.corpus.listing import list_inputs
from albert_prep.corpus.ranges import RANGE_LINES, plan_ranges
from albert_prep.corpus.reading import read_input_range
from albert_prep.corpus.sampling import sample_batches
from tests.corpus.helpers import arrow, check_batch, parquet, tar, wet, write


def lines_before(ranges, counted):
    total = 0
    for each, count in zip(ranges, counted, strict=True):
        yield (total := total if each.parts[0].start else 0)
        total += count


def origins(path, range_bytes=None, fields=(), **options):
    """Each document's first line, its file's name, its line, and its fields."""
    source = Source((str(path),), split_sentences=False, **options)
    ranges, read, counted = plan_ranges(source, list_inputs(source), range_bytes), [], []
    for each in ranges:
        read.append(list(read_input_range(source, each, counts := Counter(), fields=fields)))
        counted.append(counts[RANGE_LINES])
    return [
        (document[0], file.removeprefix(f"{path}/"), line + before, *values)
        for batches, before in zip(read, lines_before(ranges, counted), strict=True)
        for batch in batches
        for document, file, line, *values in zip(
            batch.to_lists(),
            batch.origins.files,
            batch.origins.lines.tolist(),
            *batch.origins.values.values(),
            strict=True,
        )
    ]


# Line N of a file holds N, in the place of @.
SHAPES = {
    "text": ({}, ["@", "@", "@ and many more words", "", " ", "\ufeff@", "x" * 70], 0),
    "lines": ({}, ["@", "", "x" * 70], 0),
    "jsonl": ({}, ['{"text":"@"}', '{"text":null}', "", "broken"], 0),
    "wiki": ({}, ["<doc>\n@\n</doc>", "", "stray"], 1),
    "separated": ({"document_separator": "--"}, ["--\n@", "--\n@\n\nmore", "--"], 1),
}


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=40)
@given(st.data(), st.integers(3, 60), st.sampled_from(["\n", "\r\n", "\r"]))
def test_lines_are_exact_whatever_the_ranges(shrunk, tmp_path, shape, data, size, end):
    options, atoms, below = SHAPES[shape]
    lines = "\n".join(data.draw(st.lists(st.sampled_from(atoms), max_size=14))).split("\n")
    content = end.join(line.replace("@", str(n)) for n, line in enumerate(lines, 1))
    for name in ("a", "b"):
        write(tmp_path, name, content)
    options = {"input_format": shape.replace("separated", "text"), "on_error": "skip", **options}
    found = origins(tmp_path, size, **options)
    assert found == origins(tmp_path, **options)
    assert all(int(re.match(r"\d+", text)[0]) == line + below for text, _, line in found)


ROWS = [
    {"text": text, "id": n, "meta": {"lang": "en" if n % 2 else None}, "tags": [{"k": "x"}] * n}
    for n, text in enumerate(["One.", None, "Two.", " ", "Three."], 1)
]
TABLE = pa.Table.from_pylist(ROWS)
JSONL = "\n".join(map(json.dumps, ROWS)).encode()


@pytest.mark.parametrize(
    "content",
    [
        JSONL,
        JSONL.replace(b'"text"', b'"TEXT"', 1),
        gzip.compress(JSONL),
        json.dumps(ROWS, indent=1),
        parquet(TABLE, row_group_size=2),
        arrow(TABLE),
        arrow(TABLE, new=pa.ipc.new_file),
    ],
    ids=["jsonl", "slow jsonl", "gzip", "json", "parquet", "arrow", "feather"],
)
@pytest.mark.parametrize("size", [None, 150])
def test_rows_and_their_fields(tmp_path, content, size):
    write(tmp_path, "a", content)
    assert origins(tmp_path, size, ("id", "meta.lang", "tags.k", "absent")) == [
        (text, "a", n, n, "en", ["x"] * n, None)
        for text, n in (("One.", 1), ("Two.", 3), ("Three.", 5))
    ]
    source = Source((str(tmp_path),))
    assert {"id", "meta.lang", "tags.k"} <= set(field_names(source, list_inputs(source)))


def test_the_fields_of_other_formats(tmp_path):
    write(tmp_path, "a.csv", 'url,text\nu,"One\nmore"\nv,Two\n')
    write(tmp_path, "b", '<doc id="1" url="w?a=1&amp;b" title="A "b"">\nThree\n</doc>\n')
    write(tmp_path, "c", wet(["Four"]))
    write(tmp_path, "d.tar", tar({"in/e.txt": "\nFive"}))
    assert origins(tmp_path, fields=("url",)) == [
        ("One", "a.csv", 2, "u"),
        ("Two", "a.csv", 4, "v"),
        ("Three", "b", 1, "w?a=1&b"),
        ("Four", "c", 2, "https://example.org/"),
        ("Five", "d.tar/in/e.txt", 2, None),
    ]


def test_origins_are_made_only_on_request(tmp_path):
    source = Source((str(write(tmp_path, "a.txt", "One.\n\nTwo.\n")),))
    first, _ = plan_ranges(source, list_inputs(source), 6)
    (batch,) = read_input_range(source, first, counts := Counter())
    assert batch.origins is None and RANGE_LINES not in counts


@pytest.mark.parametrize("whole", [False, True])
def test_select_sees_the_original_lines(tmp_path, whole):
    texts = ["It rains. It pours.\n\n  Still.", "Drop this.", "Erase this."]
    write(tmp_path, "a.jsonl", "\n".join(json.dumps({"text": text}) for text in texts))
    write(tmp_path, "b.txt", "Drop that.\n\nOne. Two.\r\nThree.\r\n")
    seen = []

    def select(batch):
        seen.extend(batch.sentences())
        kept = batch.take(np.flatnonzero(["Drop" not in text for text in batch.sentences()]))
        rewritten = TextBatch.of([text.replace("Erase this.", " ")] for text in kept.sentences())
        return replace(rewritten, origins=kept.origins)

    source, counts = Source((str(tmp_path),)), Counter()
    files, options = list_inputs(source), {"whole": whole, "fields": (), "select": select}
    batches = list(read_input_range(source, *plan_ranges(source, files), counts, **options))
    assert seen == [*texts, "Drop that.", "One. Two.\nThree."]
    in_sentences = [[["It rains.", "It pours.", "Still."]], [["One. Two.", "Three."]]]
    expected = [[[texts[0]]], [[seen[-1]]]] if whole else in_sentences
    assert [batch.to_lists() for batch in batches] == expected
    assert [batch.origins.lines.tolist() for batch in batches] == [[1], [3]]
    assert [batch.blank_ends_document for batch in batches] == [False, True]
    assert (counts["documents_read"], counts["skipped_empty"]) == (5, 1)
    list(map(check_batch, batches))
    sample = sample_batches(source, files, 1000, 0, **options)
    assert [batch.to_lists() for batch, _ in sample] == expected


@pytest.mark.parametrize("content", ["jsonl", "parquet"])
def test_a_star_takes_every_text_field(tmp_path, content):
    rows = [{"n": 1, "question": "Why?", "choices": {"text": ["This.", "That."]}}]
    data = json.dumps(rows[0]) if content == "jsonl" else parquet(pa.Table.from_pylist(rows))
    source = Source((str(write(tmp_path, f"a.{content}", data)),), text_field="*")
    (batch,) = read_input_range(
        source, *plan_ranges(source, list_inputs(source)), Counter(), fields=("*",)
    )
    assert batch.to_lists() == [["Why?", "This.", "That."]]
    assert batch.origins.values["*"].tolist() == rows
