"""What the fuzzer has found, and a short run of its targets."""

import gzip
import json
import random
from itertools import cycle, islice

import pytest

from albert_prep.shards.tfrecord.framing import RecordFile
from albert_prep.shards.tfrecord.parsing import RecordError, discover_features
from tests.audit.forging import framed, pair, write_records
from tests.commands import SAMPLE
from tests.data import train_model
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("weight", [float("inf"), float("nan")])
def test_a_weight_that_json_cannot_hold(cli, tmp_path, weight):
    record = pair([10, 11], [20], [(1, 4)])
    record["masked_lm_weights"][0] = weight
    result = cli("inspect", write_records(tmp_path / "records", [record]), "--json")
    answer = json.loads(result.out)
    assert answer["records"][0]["features"]["masked_lm_weights"] == [None, 0, 0, 0]
    assert (result.status, answer["problems"][0]["code"]) == (1, "layout")


def test_a_feature_with_two_values_is_refused(tmp_path):
    """Protobuf reads 7 and 9 here, so taking either alone would be wrong."""
    entry = b"\n\x01a\x12\x05\x1a\x03\n\x01\x07\x12\x05\x1a\x03\n\x01\x09"
    (tmp_path / "records").write_bytes(framed(b"\n\x13\n\x11" + entry))
    with pytest.raises(RecordError, match=r"record 0 is not a tf\.train\.Example"):
        discover_features(str(tmp_path / "records"))


def test_a_gzip_header_with_a_wrong_checksum_is_refused(tmp_path):
    packed = gzip.compress(framed(b""))
    (tmp_path / "records").write_bytes(packed[:3] + b"\2" + packed[4:10] + b"no" + packed[10:])
    with pytest.raises(RecordError, match="damaged gzip data"):
        list(RecordFile(str(tmp_path / "records")))


def test_a_piece_that_is_not_utf8_is_refused(cli, tmp_path):
    model = train_model(tmp_path / "spiece.model")
    model.write_bytes(model.read_bytes().replace("▁the".encode(), b"\xff\x96\x81the", 1))
    result = cli("plan", input_file=SAMPLE, spm_model_file=model)
    assert result.status == 1 and "spiece.model is damaged: it has a piece" in result.err


def test_a_rule_whose_replacement_is_not_utf8_is_refused(cli, tmp_path):
    model = train_model(tmp_path / "spiece.model")
    model.write_bytes(model.read_bytes().replace(b"\0...\0", b"\0.\x95.\0", 1))
    result = cli("plan", input_file=SAMPLE, spm_model_file=model)
    assert result.status == 1 and "or a rule that is not UTF-8" in result.err


@pytest.mark.parametrize("name", TARGETS)
def test_changed_bytes_are_read_or_refused_in_words(tmp_path, name):
    draw, (check, make_seeds) = random.Random(name), TARGETS[name]
    for seed in islice(cycle(filter(None, make_seeds())), 32):
        data = bytearray(draw.randbytes(draw.randrange(1, 20)) if name == "values" else seed)
        data[draw.randrange(len(data))] = draw.randrange(256)
        check(bytes(data), tmp_path / "input")
