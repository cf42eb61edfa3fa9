"""What the fuzzer in tests/fuzz has found, and a short run of its targets."""

import json
import random

import pytest

from tests.audit.forging import pair, write_records
from tests.fuzz.targets import TARGETS, seeds


@pytest.mark.parametrize("weight", [float("inf"), float("nan")])
def test_a_weight_that_json_cannot_hold(cli, tmp_path, weight):
    record = pair([10, 11], [20], [(1, 4)])
    record["masked_lm_weights"][0] = weight
    result = cli("inspect", write_records(tmp_path / "records", [record]), "--json")
    answer = json.loads(result.out)
    assert answer["records"][0]["features"]["masked_lm_weights"] == [None, 0, 0, 0]
    assert (result.status, answer["problems"][0]["code"]) == (1, "layout")


@pytest.mark.parametrize("name", TARGETS)
def test_changed_bytes_are_read_or_refused_in_words(tmp_path, name):
    draw = random.Random(name)
    for seed in seeds() * 8:
        data = bytearray(draw.randbytes(draw.randrange(1, 20)) if name == "values" else seed)
        data[draw.randrange(len(data))] = draw.randrange(256)
        TARGETS[name](bytes(data), tmp_path / "records")
