"""Phases, measured from their batches. No token occurs twice in the corpus, so repeats show."""

import itertools
import json
import random
import re

import numpy as np
import pytest

import albert_prep
from albert_prep import AlbertPrepError, load_dataset, load_numpy
from albert_prep.records import layout, phases
from tests.commands import ROOT, SAMPLE, succeed
from tests.data import SPECIALS, Numbered, write_corpus

pytestmark = pytest.mark.filterwarnings("ignore::albert_prep.AlbertPrepWarning")

WEB_DOCUMENTS = 900
MAIN = {"tokens": "30K", "max_seq_length": 64, "masked_lm_prob": 0.3}
MAIN |= {"weights": {"web": 9, "books": 1}}
LONG = {"tokens": 20_000, "max_seq_length": 256, "weights": {"web": 1, "books": 1}}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """About 60,000 tokens of short pages, and 40,000 in books, one of them huge."""
    folder, draw = tmp_path_factory.mktemp("phases"), random.Random(0).randint
    shapes = [[draw(5, 15) for _ in range(draw(2, 11))] for _ in range(WEB_DOCUMENTS)]
    text = Numbered(folder, [*shapes, *([10] * n for n in (3400, 300, 200, 100))])
    parts = {"web": text.texts[:WEB_DOCUMENTS], "books": text.texts[WEB_DOCUMENTS:]}
    sources = {n: {"input_file": write_corpus(folder / f"{n}.txt", t)} for n, t in parts.items()}
    text.flags = {"sources": sources, "vocab_file": text.vocab, "objective": "mlm", "pack": True}
    text.flags |= {"output_format": "stream", "ngram": 1}
    text.first_book = text.documents[WEB_DOCUMENTS][0][0]
    lengths = [sum(map(len, document)) for document in text.documents]
    text.length_of = np.repeat([0, *lengths], [len(SPECIALS), *lengths])
    return text


@pytest.fixture(scope="module", autouse=True)
def small_partitions():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "PARTITION_TOKENS", 12_000)
        yield


def make(corpus, folder, phases, **flags):
    return albert_prep.prepare(output_dir=folder, phases=phases, **corpus.flags | flags)


@pytest.fixture(scope="module", params=["stream", "tfrecord"])
def dataset(request, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    flags = {"output_format": request.param, "validation_fraction": 0.05}
    make(corpus, folder, {"main": MAIN, "long": LONG}, validation_masked_lm_prob=0.2, **flags)
    return folder


def joined(batches):
    batches = list(batches)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def read(folder, phase, **arguments):
    return joined(load_numpy(folder, 1, phase=phase, feature_names="albert", **arguments))


def text_of(records):
    """The ids of the text, unmasked and in the order in which they are read."""
    if "decoder_target_tokens" in records:
        parts = [records["encoder_input_tokens"], records["decoder_target_tokens"]]
        records = {"input_ids": np.hstack(parts)}
    ids = records["input_ids"].copy()
    if "masked_lm_ids" in records:
        rows, slots = np.nonzero(records["masked_lm_weights"])
        ids[rows, records["masked_lm_positions"][rows, slots]] = records["masked_lm_ids"][
            rows, slots
        ]
    return ids[ids >= len(SPECIALS)]


def mask_rate(records):
    return records["masked_lm_weights"].sum() / records["input_mask"].sum()


def same(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[n], second[n]) for n in first)


def test_budgets_shares_and_mask_rates_are_as_configured(corpus, dataset):
    seen = []
    for name, budget, length, rate, share in [
        ("main", 30_000, 64, 0.3, 0.1),
        ("long", 20_000, 256, 0.15, 0.5),
    ]:
        records = read(dataset, name)
        assert records["input_ids"].shape[1] == length
        assert records["input_mask"].sum() == pytest.approx(budget, rel=0.01)
        assert mask_rate(records) == pytest.approx(rate, abs=0.005)
        seen.append(text_of(records))
        assert (seen[-1] >= corpus.first_book).mean() == pytest.approx(share, abs=0.01)
        held_out = read(dataset, name, split="validation")
        assert mask_rate(held_out) == pytest.approx(0.2, abs=0.005)
    everything = np.concatenate([*seen, text_of(held_out)])
    assert len(np.unique(everything)) == len(everything)
    assert albert_prep.verify(dataset).ok


@pytest.mark.parametrize(
    "flags", [{}, {"objective": "sop", "pack": None, "output_format": "parquet"}]
)
def test_a_source_repeats_only_once_it_is_exhausted(corpus, flags, tmp_path):
    later = {"tokens": 70_000, "max_seq_length": 128, "weights": {"books": 1}}
    make(corpus, tmp_path, {"main": MAIN, "later": later}, **flags)
    text = np.concatenate([text_of(read(tmp_path, name, seed=3)) for name in ("main", "later")])
    books = text[text >= corpus.first_book]
    assert sorted(books[:40_000]) == list(range(corpus.first_book, corpus.first_book + 40_000))
    assert len(np.unique(books[40_000:])) == len(books) - 40_000 > 25_000


def test_the_short_documents_that_a_phase_passes_over_come_next(corpus, tmp_path):
    web = {"max_seq_length": 128, "weights": {"web": 1}}
    plan = {"a": {"tokens": 10_000}, "b": {"tokens": 15_000, "min_document_tokens": 80}}
    plan |= {"c": {"tokens": 45_000}}
    make(corpus, tmp_path, {name: web | own for name, own in plan.items()})
    a, b, c = (text_of(read(tmp_path, name)) for name in plan)
    assert corpus.length_of[b].min() >= 80 > corpus.length_of[a].min()
    pages = np.arange(len(SPECIALS), corpus.first_book)
    assert np.array_equal(np.sort(np.concatenate([a, b, c])[: len(pages)]), pages)


@pytest.mark.parametrize(
    "flags",
    [
        {"objective": "causal", "pack": None},
        {"objective": "causal"},
        {"objective": "span_corruption", "pack": None},
        {"objective": "nsp", "pack": None, "output_format": "tfrecord", "masking": "dynamic"},
    ],
)
def test_other_objectives_on_text_without_spaces(flags, corpus, tmp_path):
    letters = [chr(0x4E00 + n) for n in range(20_000)]
    (tmp_path / "vocab.txt").write_text("\n".join([*SPECIALS, *letters]), "utf-8")
    lines = ["".join(letters[n : n + 20]) for n in range(0, len(letters), 20)]
    text = write_corpus(tmp_path / "zh.txt", [lines[n : n + 50] for n in range(0, len(lines), 50)])
    flags |= {"sources": {"zh": {"input_file": text}}, "vocab_file": tmp_path / "vocab.txt"}
    flags |= {} if flags["objective"] == "nsp" else {"eos_token": "[SEP]", "ngram": None}
    plan = {
        "a": {"tokens": 9000, "max_seq_length": 32},
        "b": {"tokens": 6000, "max_seq_length": 64},
    }
    summary = make(corpus, tmp_path / "d", plan, **flags)
    assert [p.tokens for p in summary.phases] == pytest.approx([9000, 6000], rel=0.02)
    a, b = (set(text_of(read(tmp_path / "d", name))) & {*range(20_005)} for name in plan)
    assert len(a) > 7000 and len(b) > 4500 and not a & b


def test_a_large_phase_is_planned_from_a_sample(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(phases, "_SAMPLE_TOKENS", 20_000)
    monkeypatch.setattr(phases, "_SOURCE_SAMPLE_TOKENS", 20_000)
    [phase] = make(corpus, tmp_path, {"only": {"tokens": "0.2M", "weights": {"web": 1}}}).phases
    assert joined(load_numpy(tmp_path, 1))["input_mask"].sum() == phase.tokens
    assert phase.tokens == pytest.approx(200_000, rel=0.03)


def test_batches_are_the_same_on_any_number_of_hosts_and_from_any_step(dataset):
    batches = load_numpy(dataset, 12, phase="main")
    steps, whole = len(batches), list(batches)
    assert steps == len(whole) == len(read(dataset, "main")["input_ids"]) // 12
    ranks = [
        load_numpy(dataset, 12, phase="main", start_step=7, rank=n, world_size=3) for n in range(3)
    ]
    assert all(map(same, map(joined, zip(*ranks, strict=True)), whole[7:]))
    workers = [load_numpy(dataset, 12, phase="main", worker=n, num_workers=2) for n in range(2)]
    assert sum(map(len, workers)) == steps and same(joined(workers[1]), joined(whole[1::2]))
    tensors = load_dataset(dataset, 12, phase="main")
    assert tensors.cardinality() == steps and same(
        joined(tensors.as_numpy_iterator()), joined(whole)
    )
    assert not list(load_numpy(dataset, 12, phase="main", start_step=steps))
    with pytest.raises(AlbertPrepError, match=f"main ends after {steps} steps"):
        load_numpy(dataset, 12, phase="main", start_step=steps + 2)


def test_the_batch_size_may_change(dataset):
    whole, small = read(dataset, "main"), load_numpy(dataset, 3, phase="main")
    first = list(itertools.islice(small, 7))
    large = load_numpy(dataset, 16, phase="main")
    large.set_state(json.loads(json.dumps(small.get_state())))
    rest = joined(large)
    assert same(rest, joined(load_numpy(dataset, 16, phase="main", start_record=21)))
    size = 21 + len(rest["input_ids"])
    assert same(joined([*first, rest]), {name: rows[:size] for name, rows in whole.items()})
    assert len(whole["input_ids"]) - size < 16
    with pytest.raises(AlbertPrepError, match="another dataset"):
        load_numpy(dataset, 3, phase="long").set_state(small.get_state())


def test_one_source_s_validation_records(corpus, dataset, tmp_path):
    flags = {"output_format": "tfrecord", "dupe_factor": 1, "validation_fraction": 0.5}
    make(corpus, tmp_path, None, **flags)
    for folder, phase, names in [(dataset, "long", ["web"]), (tmp_path, None, ["web", "books"])]:
        whole = text_of(read(folder, phase, split="validation"))
        for name in names:
            own = whole[(whole >= corpus.first_book) == (name == "books")]
            arguments = {"phase": phase, "split": "validation", "source": name}
            assert np.array_equal(text_of(read(folder, **arguments)), own)
            ranks = [load_numpy(folder, 4, rank=n, world_size=2, **arguments) for n in range(2)]
            assert sorted(text_of(joined(itertools.chain(*ranks)))) == sorted(own)


def test_adding_a_phase_leaves_a_running_reader_alone(corpus, tmp_path):
    make(corpus, tmp_path, {"main": MAIN})
    whole, running = read(tmp_path, None), load_numpy(tmp_path, 1)
    first, chunks = (
        next(running),
        {p: p.stat().st_mtime_ns for p in tmp_path.glob("cache/*.parquet")},
    )
    make(corpus, tmp_path, {"main": MAIN, "long": LONG})
    assert same(joined([first, *running]), whole) and same(read(tmp_path, "main"), whole)
    assert chunks and chunks == {path: path.stat().st_mtime_ns for path in chunks}
    assert make(corpus, tmp_path, {"main": MAIN, "long": LONG}).was_finished
    with pytest.raises(AlbertPrepError, match="phases main, long"):
        load_numpy(tmp_path, 1)
    changed = {"main": MAIN | {"tokens": 10_000}}
    for plan, message in [
        (changed, "tokens: was 30000"),
        ({"main": MAIN}, "phase long"),
        (None, "has none"),
    ]:
        with pytest.raises(AlbertPrepError, match=message):
            make(corpus, tmp_path, plan)
    make(corpus, tmp_path, changed, overwrite=True)
    assert read(tmp_path, None)["input_mask"].sum() == pytest.approx(10_000, rel=0.02)
    assert not (tmp_path / "phases/long/manifest.json").exists()


@pytest.mark.parametrize(
    ("phase", "message"),
    [
        ({"tokens": "1M", "weights": {"bookz": 1}}, "bookz.*Did you mean books"),
        ({"tokens": "2B"}, "--budget_scale"),
        ({"tokens": 100}, "less than one batch"),
        ({"tokens": "2 gigs"}, "not a budget"),
        ({"max_seq_length": 64}, "`tokens` is missing"),
        ({"tokens": "1M", "objective": "sop"}, "the same in all phases"),
        ({"tokens": "1M", "weights": {"web": -1}}, "web=-1"),
        ({"tokens": "1M", "min_document_tokens": 50_000}, "documents of 50,000 tokens"),
        ({"tokens": "1M", "min_document_tokens": 500, "weights": {"web": 1}}, "source web"),
    ],
)
def test_a_bad_phase_is_refused_by_name(corpus, phase, message, tmp_path):
    with pytest.raises(AlbertPrepError, match=f"Phase bad: .*{message}"):
        make(corpus, tmp_path / "d", {"main": MAIN, "bad": phase})
    assert not (tmp_path / "d" / "phases").exists()


def test_plan_and_report_show_each_phase_and_source(corpus, dataset, cli, tmp_path):
    config = {"phases": {"main": MAIN | {"tokens": "30B"}, "long": LONG | {"tokens": "20B"}}}
    (tmp_path / "c.yaml").write_text(json.dumps(corpus.flags | config, default=str))
    flags = {"config": tmp_path / "c.yaml", "budget_scale": 1e-6, "batch_size": 8}
    planned = json.loads(cli("plan", "--json", **flags).out)["phases"]
    page = tmp_path / "page.html"
    counted = albert_prep.report(dataset, batch_size=8, output_file=page).phases
    for estimate, phase in zip(planned, counted, strict=True):
        assert phase.steps == len(load_numpy(dataset, 8, phase=phase.name))
        assert estimate["steps"] == pytest.approx(phase.steps, abs=2)
        for guess, source in zip(estimate["sources"], phase.sources, strict=True):
            assert guess["tokens"] == pytest.approx(source.tokens, rel=0.03)
            assert guess["epochs"] == pytest.approx(source.epochs, abs=0.1)
    assert "<th>Epochs</th>" in page.read_text() and "steps" in cli("plan", **flags).out
    assert cli("inspect", dataset, phase="long").status == 0


def test_the_exported_tokenizer_allows_the_longest_phase(dataset, tmp_path):
    succeed("export-tokenizer", dataset, output_dir=tmp_path)
    assert json.loads((tmp_path / "tokenizer_config.json").read_text())["model_max_length"] == 256


def test_the_summary_counts_the_validation_records_of_all_phases(corpus, tmp_path):
    summary = make(corpus, tmp_path, {"main": MAIN, "long": LONG}, validation_fraction=0.05)
    batches = (load_numpy(tmp_path, 1, phase=name, split="validation") for name in ("main", "long"))
    assert summary.validation_records == sum(len(list(each)) for each in batches)


def test_a_torch_dataset_is_one_epoch(dataset):
    pytest.importorskip("torch")
    arguments = {"phase": "long", "feature_names": "albert"}
    records, whole = (
        albert_prep.TorchDataset(dataset, **arguments),
        read(dataset, "long")["input_ids"],
    )
    records.resume(0, 5)
    assert np.array_equal([record["input_ids"] for record in records], whole[5:])
    resumed = albert_prep.TorchDataset(dataset, **arguments)
    resumed.load_state_dict(records.state_dict())
    assert len(resumed) == len(whole) and not list(resumed)
    with pytest.raises(AlbertPrepError, match="num_train_epochs=1"):
        records.set_epoch(1)


def test_the_manual_s_training_run_resumes_in_the_second_phase(published, tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    page = (ROOT / "docs/phases.md").read_text()
    program = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    lines = SAMPLE.read_text().splitlines(keepends=True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "web.txt").write_text("".join(lines[:120]))
    (tmp_path / "books.txt").write_text("".join(lines[120:]))
    (tmp_path / "c.yaml").write_text(re.search(r"<<EOF\n(.*?)EOF", page, re.DOTALL)[1])
    flags = {"tokenizer_file": published("modernbert.json"), "budget_scale": 1e-6}
    succeed("run", config="c.yaml", output_dir="out/phased", **flags)
    seen, killed_at = [], []

    class Recording(albert_prep.ResumingTrainer):
        def training_step(self, model, inputs, *arguments):
            if killed_at == [inputs["input_ids"].shape[1], self.state.global_step]:
                killed_at.clear()
                raise KeyboardInterrupt
            seen.append([inputs[name].tolist() for name in ("input_ids", "labels")])
            return super().training_step(model, inputs, *arguments)

    def train(folder):
        exec(program.replace("out/model", folder), names := {})
        return names["model"].state_dict()

    monkeypatch.setattr(albert_prep, "ResumingTrainer", Recording)
    weights, whole = train("whole"), seen[:]
    records = [read("out/phased", name)["input_ids"].tolist() for name in ("main", "long")]
    assert [row for ids, _ in whole for row in ids] == [*records[0], *records[1]]
    seen[:], killed_at[:] = [], [64, 5]
    with pytest.raises(KeyboardInterrupt):
        train("killed")
    seen.pop()  # the step after the last checkpoint is taken again
    resumed = train("killed")
    assert seen == whole and all(weights[name].equal(resumed[name]) for name in weights)
