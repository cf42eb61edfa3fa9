"""A mixture that lowers a source's share says how much of it no pass takes."""

import json
import re

import numpy as np
import pytest

from tests.data import Numbered, read_split, shapes, write_corpus


@pytest.fixture
def mixture(tmp_path):
    corpus = Numbered(tmp_path, shapes(1000, sentences=(2, 4)))
    sources = {
        name: {"input_file": str(write_corpus(tmp_path / f"{name}.txt", texts))}
        for name, texts in (("large", corpus.texts[:900]), ("small", corpus.texts[900:]))
    }
    config = {"sources": sources, "smoothing_exponent": 0.3, "vocab_file": str(corpus.vocab)}
    config |= {"objective": "mlm", "masking": "dynamic", "max_seq_length": 32}
    (tmp_path / "mixture.yaml").write_text(json.dumps(config))
    large = np.flatnonzero((corpus.document_of >= 0) & (corpus.document_of < 900))

    def unwritten(folder):
        return 1 - np.isin(large, read_split(folder)["input_ids"]).mean()

    return tmp_path / "mixture.yaml", unwritten


def test_the_share_that_is_never_written_is_told_and_the_remedy_works(mixture, cli, tmp_path):
    config, unwritten = mixture
    results = [
        cli("plan", config=config, dupe_factor=1),
        cli("run", config=config, output_dir=tmp_path / "one", dupe_factor=1),
        cli("report", tmp_path / "one", output_file=tmp_path / "report.html"),
    ]
    for result in results:
        pattern = r"large: ([\d.]+)% of this source is never written.*Drop --dupe_factor"
        [share] = re.search(pattern, result.out + result.err).groups()
        assert float(share) / 100 == pytest.approx(unwritten(tmp_path / "one"), abs=0.02)
    mended = cli("run", config=config, output_dir=tmp_path / "more")
    assert "is never written" not in mended.err
    assert unwritten(tmp_path / "more") == 0 < unwritten(tmp_path / "one")


def test_a_source_without_validation_records_is_named(mixture, cli, tmp_path):
    def warnings(name):
        flags = {"output_dir": tmp_path / name, "validation_fraction": 0.02, "dupe_factor": 1}
        return cli("run", config=mixture[0], **flags).err

    assert "The validation split has no record" not in warnings("both")
    small = tmp_path / "small.txt"
    small.write_text(small.read_text().split("\n\n")[0])
    assert "small: The validation split has no record of this source" in warnings("one")
