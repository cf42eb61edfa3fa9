import json
import shutil
from types import SimpleNamespace

import pytest

from albert_prep.audit.plan import THOROUGH
from albert_prep.shards.manifest import read_manifest
from tests.commands import SAMPLE, shards_in
from tests.data import MANY_SCRIPTS, write_corpus


@pytest.mark.parametrize(
    "flags",
    [
        {"max_seq_length": 128, "validation_fraction": 0.1},
        {"gzip_compress": True, "objective": "nsp", "dupe_factor": 2},
        {"objective": "causal", "eos_token": "[SEP]"},
        {"masking": "dynamic", "pairing": "lossless"},
    ],
    ids=str,
)
def test_the_estimate_is_within_five_percent(cli, reference_corpus, published, tmp_path, flags):
    job = {"input_file": reference_corpus("english.txt"), "spm_model_file": published("albert")}
    job |= {"output_dir": tmp_path / "d", "dupe_factor": 1, **flags}
    assert job["input_file"].stat().st_size > 2 * THOROUGH
    plan = json.loads(cli("plan", "--json", **job).out)
    assert not list(tmp_path.iterdir())
    assert cli("run", **job).status == 0
    splits = read_manifest(str(tmp_path / "d")).splits.values()
    shards = [shard for split in splits for shard in split.shards]
    assert plan["output_bytes"] == pytest.approx(sum(shard.bytes for shard in shards), rel=0.05)
    assert plan["records"] == pytest.approx(sum(shard.records for shard in shards), rel=0.05)
    assert (plan["shards"], plan["has_room"]) == (len(shards), True)


def test_each_source_has_its_figures_and_findings(cli, tiny_model, tmp_path):
    write_corpus(tmp_path / "zh.txt", [[MANY_SCRIPTS[1]] * 5] * 30)
    sources = f"sources:\n  en: {{input_file: {SAMPLE}}}\n  zh: {{input_file: zh.txt}}\n"
    (tmp_path / "c.yaml").write_text(sources)
    job = {"config": tmp_path / "c.yaml", "spm_model_file": tiny_model, "max_seq_length": 128}
    plan = json.loads(cli("plan", "--json", **job).out)
    english, chinese = plan["sources"]
    assert (
        english["statistics"]["unknown_share"] == 0
        and chinese["statistics"]["unknown_share"] == 0.5
    )
    assert 0.05 < english["changed_share"] < 0.15  # the capitals
    assert english["statistics"]["mask_rate"] == pytest.approx(0.15, abs=0.005)
    assert [(f["code"], f["source"]) for f in plan["findings"] if f["hopeless"]] == [
        ("mostly_unknown", "zh")
    ]
    assert all("--" in finding["message"] for finding in plan["findings"])
    assert "Stops a run: zh: 100% of the text" in cli("plan", **job).out


def test_a_run_stops_on_unknown_text_unless_forced(cli, tiny_model, tmp_path):
    corpus = write_corpus(tmp_path / "zh.txt", [[MANY_SCRIPTS[1]] * 5] * 30)
    job = {"input_file": corpus, "spm_model_file": tiny_model, "output_dir": tmp_path / "d"}
    refused = cli("run", **job)
    assert refused.status == 1 and "--force" in refused.err and not (tmp_path / "d").exists()
    assert cli("run", "--force", **job).status == 0 and shards_in(tmp_path / "d")


def test_a_run_stops_when_the_disk_has_no_room(cli, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    job = {"input_file": SAMPLE, "spm_model_file": tiny_model, "output_dir": tmp_path / "d"}
    assert json.loads(cli("plan", "--json", **job).out)["has_room"] is False
    refused = cli("run", **job)
    assert refused.status == 1 and "has 100.0 kB free. Lower --dupe_factor" in refused.err
    assert cli("run", dupe_factor=1, **job).status == 0


@pytest.mark.parametrize(
    ("text", "code"), [(" \n\n", "no_text"), ("the sea\n" * 99, "no_negatives")]
)
def test_what_a_run_would_refuse_is_found(cli, tiny_model, tmp_path, text, code):
    (tmp_path / "a.txt").write_text(text)
    result = cli(
        "plan", "--json", input_file=tmp_path / "a.txt", spm_model_file=tiny_model, objective="nsp"
    )
    assert code in [finding["code"] for finding in json.loads(result.out)["findings"]]


GERMAN = "Die Fähre legt am 3. Oktober ab, und sie bringt z. B. Holz über den Fluss. Wir warten. "


@pytest.mark.parametrize("model", ["albert", "gpt2.json"])
def test_text_that_english_sentence_rules_do_not_suit(model, cli, published, tmp_path):
    def codes(text, **flags):
        (tmp_path / "text.jsonl").write_text(f"{json.dumps({'text': text * 5})}\n" * 30)
        plan = json.loads(cli("plan", "--json", **job | flags).out)
        return [finding["code"] for finding in plan["findings"]]

    job = {"input_file": tmp_path / "text.jsonl", "max_seq_length": 64}
    job |= {"spm_model_file" if model == "albert" else "tokenizer_file": published(model)}
    causal = {"objective": "causal", "eos_token": "!"}
    assert "other_language" not in codes(GERMAN, **causal)
    job |= {"cls_token": "!", "sep_token": "?", "mask_token": "#"} if model != "albert" else {}
    assert "other_language" in codes(GERMAN)
    assert "--language=auto" in cli("run", output_dir=tmp_path / "d", **job).err
    assert "other_language" not in codes(GERMAN, language="de")
    assert "other_language" not in codes(GERMAN, split_sentences=False)
    assert "other_language" not in codes("The ferry leaves at dawn, Dr. Vale said. We wait. ")


def test_the_plan_names_the_end_token(cli, published):
    job = {"input_file": SAMPLE, "tokenizer_file": published("gpt2.json"), "objective": "causal"}
    assert json.loads(cli("plan", "--json", **job).out)["document_tokens"] == {
        "end": "<|endoftext|>"
    }
    assert "<|endoftext|>" in cli("plan", **job).out
