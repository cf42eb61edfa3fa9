import io
import json
import shlex
import struct
import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import albert_prep
from albert_prep import TokenCache, load_numpy, storage
from albert_prep.base.jit import offsets_of
from albert_prep.cache import documents as ordering
from albert_prep.cache import export_formats
from albert_prep.cache.chunks import writer
from albert_prep.cache.chunks.reader import ChunkReader
from albert_prep.cache.documents import framed, take
from albert_prep.tokenizer.documents import Documents
from tests.commands import SAMPLE, files_in, succeed
from tests.data import cached_documents
from tests.remote.fixtures import connect, offline, relay, stand_ins  # noqa: F401


@pytest.fixture(scope="module")
def megatron():
    with warnings.catch_warnings(action="ignore"):
        return pytest.importorskip("megatron.core.datasets.indexed_dataset")


def numbered(count, longest=40, top=1000):
    """Documents that are all different, and hold no id 0."""
    draw = np.random.default_rng(0)
    return [
        [1 + n // 900, 1 + n % 900, *draw.integers(1, top, draw.integers(longest)).tolist()]
        for n in range(count)
    ]


def cache_of(folder, documents, vocab_size=1000):
    TokenCache.build_or_load(
        folder, documents=documents, key="1", vocab_size=vocab_size, progress=False
    )
    return folder


def flat_documents(path, dtype="<u2"):
    ids = np.memmap(path, dtype, "r")
    assert ids[-1] == 0
    return [part[:-1].tolist() for part in np.split(ids, np.flatnonzero(ids == 0)[:-1] + 1)]


def built_by_megatron(megatron, prefix, documents, vocab_size):
    import torch

    builder = megatron.IndexedDatasetBuilder(
        f"{prefix}.bin", dtype=megatron.DType.optimal_dtype(vocab_size)
    )
    for sequences in documents:
        for ids in sequences:
            builder.add_item(torch.tensor(ids))
        builder.end_document()
    builder.finalize(f"{prefix}.idx")
    return [prefix.with_suffix(suffix).read_bytes() for suffix in (".bin", ".idx")]


@pytest.mark.parametrize("vocab_size", [1000, 65_499, 65_500, 200_000])
def test_megatron_documents_are_its_builders_bytes(megatron, vocab_size, tmp_path, monkeypatch):
    monkeypatch.setattr(export_formats, "_ENTRIES_AT_ONCE", 700)
    documents, eos = numbered(3000, top=vocab_size), vocab_size - 1
    cache = cache_of(tmp_path / "cache", documents, vocab_size)
    succeed("export", cache, format="megatron", output_dir=tmp_path / "out", eos_token=eos)
    made, wanted = files_in(tmp_path / "out"), [[[*ids, eos]] for ids in documents]
    assert sorted(made) == ["export.json", "train.bin", "train.idx"]
    assert [made["train.bin"], made["train.idx"]] == built_by_megatron(
        megatron, tmp_path / "theirs", wanted, vocab_size
    )
    read = megatron.IndexedDataset(str(tmp_path / "out/train"))
    assert [[read[n].tolist()] for n in range(len(read))] == wanted


def test_megatron_sentences_are_its_builders_bytes(megatron, make_dataset, tmp_path):
    dataset = make_dataset()
    succeed("export", dataset, format="megatron", sequences="sentences", output_dir=tmp_path / "o")
    made, documents = files_in(tmp_path / "o"), cached_documents(dataset / "cache")
    theirs = built_by_megatron(megatron, tmp_path / "theirs", documents, 500)
    assert [made["train.bin"], made["train.idx"]] == theirs
    assert len(megatron.IndexedDataset(str(tmp_path / "o/train")).document_indices) == 25


def test_the_function_writes_what_the_command_does(tmp_path):
    cache, flags = (
        cache_of(tmp_path / "cache", numbered(50), 65_536),
        {"format": "flat", "eos_token": "0"},
    )
    succeed("export", cache, output_dir=tmp_path / "command", **flags)
    index = albert_prep.export(cache, output_dir=tmp_path / "function", **flags)
    assert index.counts["train"]["documents"] == 50
    assert files_in(tmp_path / "function") == files_in(tmp_path / "command")


def test_megatron_offsets_past_32_bits():
    index, lengths, sequences = io.BytesIO(), io.BytesIO(), io.BytesIO()
    lengths.write(np.array([2_000_000_000] * 3 + [5], np.int32).tobytes())
    sequences.write(np.array([3, 1], np.int32).tobytes())
    export_formats.write_index(index, "int32", lengths, sequences)
    offsets = (0, 8_000_000_000, 16_000_000_000, 24_000_000_000)
    assert struct.unpack("<7q", index.getvalue()[34 + 16 :]) == (*offsets, 0, 3, 4)


@pytest.mark.parametrize(
    ("vocab_size", "dtype", "head"),
    [(65_536, "<u2", [20240520, 1]), (65_537, "<u4", [20240801, 7])],
)
def test_flat_and_llmc(vocab_size, dtype, head, tmp_path):
    documents = [*numbered(500), [vocab_size - 1]]
    cache = cache_of(tmp_path / "cache", documents, vocab_size)
    for kind in ("flat", "llmc"):
        succeed("export", cache, format=kind, output_dir=tmp_path / kind, eos_token=0)
    assert flat_documents(tmp_path / "flat/train.bin", dtype) == documents
    stream, path = [i for ids in documents for i in [0, *ids]], tmp_path / "llmc/train.bin"
    assert np.fromfile(path, "<i4", 256).tolist() == [*head, len(stream)] + [0] * 253
    assert np.fromfile(path, dtype, offset=1024).tolist() == stream


def test_llmc_files_are_of_equal_size(tmp_path, monkeypatch):
    monkeypatch.setattr(export_formats, "LLMC_MOST_TOKENS", 4000)
    cache = cache_of(tmp_path / "cache", numbered(500))
    for kind in ("flat", "llmc"):
        flags = {"eos_token": 0, "validation_fraction": 0.1, "shuffle": True}
        succeed("export", cache, format=kind, output_dir=tmp_path / kind, **flags)
    for split, count in (("train", 3), ("validation", 1)):
        paths = sorted((tmp_path / "llmc").glob(f"{split}.*bin"))
        parts = [np.fromfile(path, "<u2", offset=1024) for path in paths]
        assert [np.fromfile(path, "<i4", 3)[2] for path in paths] == list(map(len, parts))
        assert 4000 >= max(map(len, parts)) <= min(map(len, parts)) + 1
        flat = np.fromfile(tmp_path / f"flat/{split}.bin", "<u2")
        assert len(paths) == count and (np.concatenate(parts) == np.roll(flat, 1)).all()


def test_validation_has_the_documents_that_records_hold_out(make_dataset, tmp_path):
    flags = {"validation_fraction": 0.3, "eos_token": "[SEP]"}
    dataset = make_dataset(objective="causal", max_seq_length=2, dupe_factor=1, **flags)
    succeed("export", dataset / "cache", format="flat", output_dir=tmp_path, **flags)
    for split in ("train", "validation"):
        ids = np.fromfile(tmp_path / f"{split}.bin", "<u2")
        pairs = ids[: len(ids) // 2 * 2].reshape(-1, 2).tolist()
        read = load_numpy(dataset, 1, split=split, training=False)
        assert sorted(batch["input_ids"][0].tolist() for batch in read) == sorted(pairs)


def texts_in(path, words, count=100):
    rows = ({"text": f"{words} {n}. It has two sentences."} for n in range(1, count + 1))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def causal(folder, published, **flags):
    flags = {"objective": "causal", "max_seq_length": 16, "output_format": "stream"} | flags
    albert_prep.prepare(tokenizer_file=published("gpt2.json"), output_dir=folder, **flags)
    return folder


def exported_ids(folder, name):
    kind = json.loads((folder / "export.json").read_text())["fingerprint"]["format"]
    return np.fromfile(folder / f"{name}.bin", "<u2", offset=1024 * (kind == "llmc")).tolist()


def test_an_export_has_the_datasets_split_and_special_tokens(published, tmp_path):
    path = texts_in(tmp_path / "a.jsonl", "This is document")
    flags = {"validation_fraction": 0.2, "bos_token": "<|endoftext|>", "eos_token": "!"}
    dataset = causal(tmp_path / "d", published, input_file=path, **flags)
    for kind in ("megatron", "flat", "llmc"):
        index = albert_prep.export(dataset, format=kind, output_dir=tmp_path / kind)
        assert (index.bos, index.eos) == (50256, 0)
        for split, count in (("train", 83), ("validation", 17)):
            ids = exported_ids(tmp_path / kind, split)
            assert (ids.count(50256), ids.count(0), ids[0], ids[-1]) == (count, count, 50256, 0)
            assert index.counts[split] == {"documents": count, "tokens": len(ids)}
            windows = np.reshape(ids[: len(ids) // 16 * 16], (-1, 16)).tolist()
            read = load_numpy(dataset, 1, split=split, training=False)
            assert sorted(batch["input_ids"][0].tolist() for batch in read) == sorted(windows)
    typed = {"validation_fraction": 0, "eos_token": "#"}
    index = albert_prep.export(dataset, format="flat", output_dir=tmp_path / "typed", **typed)
    assert (index.bos, index.eos, list(index.files)) == (50256, 2, ["train.bin"])


def test_a_cache_is_exported_with_the_models_start_token(published, tmp_path):
    model = published("roberta.json")
    TokenCache.build_or_load(tmp_path / "c", documents=["Hello"], key="1", tokenizer_file=model)
    for name, bos, ids in (("own", None, [0, 31414, 2]), ("bare", "none", [31414, 2])):
        albert_prep.export(tmp_path / "c", format="flat", output_dir=tmp_path / name, bos_token=bos)
        assert exported_ids(tmp_path / name, "train") == ids


@pytest.fixture(scope="module")
def mixture(published, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixture")
    sources = {
        "a": {"input_file": str(texts_in(folder / "a.jsonl", "This is document")), "weight": 9},
        "b": {"input_file": str(texts_in(folder / "b.jsonl", "これは第")), "weight": 1},
    }
    return causal(folder / "d", published, sources=sources, validation_fraction=0.2)


def test_a_mixture_becomes_a_blend_that_megatron_reads(megatron, mixture, cli, tmp_path):
    from megatron.core.datasets.utils import get_blend_from_list

    assert (
        "90.0% of the blend"
        in cli("export", mixture, format="megatron", output_dir=tmp_path / "x").out
    )
    moved = (tmp_path / "x").rename(tmp_path / "moved")
    assert "Wrote" in cli("export", mixture, format="megatron", output_dir=moved).out
    assert "Nothing to do" in cli("export", mixture, format="megatron", output_dir=moved).out
    blend = json.loads((moved / "blend.json").read_text())
    prefixes, weights = get_blend_from_list(blend["train"])
    assert prefixes == [str(moved / "train.a"), str(moved / "train.b")]
    assert weights == pytest.approx([0.9, 0.1])
    opened = [megatron.IndexedDataset(prefix) for prefix in [*prefixes, *blend["valid"]]]
    a, b, held = ([tuple(ids.tolist()) for ids in each[:]] for each in opened)
    assert len(a) == 83 and {ids[:3] for ids in a} == {(1212, 318, 3188)} != {b[0][:3]}
    cached = [(*ids.tolist(), 50256) for ids in TokenCache.open(mixture / "cache")]
    assert sorted(a + b + held) == sorted(cached)


@pytest.mark.parametrize("kind", ["flat", "llmc"])
def test_a_format_without_weights_refuses_a_mixture(kind, mixture, cli, tmp_path):
    done = cli("export", mixture, format=kind, output_dir=tmp_path)
    assert done.status == 1 and "mixes its sources by weight" in done.err
    assert not files_in(tmp_path)
    _, *advised, _ = shlex.split(done.err.splitlines()[-1])
    assert cli(*advised, output_dir=tmp_path).status == 0
    index = json.loads((tmp_path / "export.json").read_text())
    assert index["eos"] == 50256 and index["counts"].keys() == {"train", "validation"}
    assert sum(split["documents"] for split in index["counts"].values()) == 200


def test_a_dataset_too_small_for_its_configs_validation(make_dataset, tmp_path):
    (tmp_path / "job.yaml").write_text("validation_fraction: 0.000001\n")
    dataset = make_dataset(config=tmp_path / "job.yaml")
    index = albert_prep.export(dataset, format="flat", eos_token="[SEP]", output_dir=tmp_path / "o")
    assert list(index.files) == ["train.bin"] and index.counts["train"]["documents"] == 24


def test_a_dataset_whose_cache_is_elsewhere(make_dataset, cli, tmp_path):
    dataset = make_dataset(cache_dir=tmp_path / "cache", validation_fraction=0.3)
    flags = {"format": "flat", "eos_token": "[SEP]", "output_dir": tmp_path / "out"}
    assert "Give its folder as --cache_dir" in cli("export", dataset, **flags).err
    other = cache_of(tmp_path / "other", numbered(5))
    assert "was not made from" in cli("export", dataset, cache_dir=other, **flags).err
    assert "validation.bin" in cli("export", dataset, cache_dir=tmp_path / "cache", **flags).out
    assert "no dataset or token cache" in cli("export", tmp_path, **flags).err


def test_export_tokenizer_takes_the_flags_that_it_advises(tiny_model, cli, tmp_path):
    pytest.importorskip("tokenizers")
    TokenCache.build_or_load(tmp_path / "c", input_file=SAMPLE, spm_model_file=tiny_model)
    (tmp_path / "a.txt").write_bytes("Café au lait.\nTea.\n".encode("cp1252"))

    def export(**flags):
        flags = {"input_file": tmp_path / "a.txt", "output_dir": tmp_path / "hf"} | flags
        return cli("export-tokenizer", tmp_path / "c", **flags)

    assert "--encoding=cp1252" in export().err
    assert "of 2 lines" in export(encoding="cp1252").out
    assert "of 1 lines" in export(on_error="skip").out
    assert "would be ignored" in export(encoding="cp1252", quoting="none").err
    assert "--encoding is for --input_file" in export(encoding="cp1252", input_file=None).err


def test_a_shuffle_mixes_the_corpus_whatever_its_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(ordering, "_SHUFFLED_BLOCK", 300)
    documents = numbered(6000)

    def export(name, cache, **flags):
        out = tmp_path / name
        succeed("export", cache, "--shuffle", format="flat", output_dir=out, eos_token=0, **flags)
        return flat_documents(out / "train.bin")

    found = export("a", cache_of(tmp_path / "1", documents))
    assert sorted(found) == documents
    places = np.array([(ids[0] - 1) * 900 + ids[1] for ids in found])
    assert abs(np.corrcoef(places, np.arange(6000))[0, 1]) < 0.15
    assert (np.diff(places) == 1).mean() < 0.01
    assert export("b", tmp_path / "1", random_seed=1) != found
    monkeypatch.setattr(writer, "GROUP_TOKENS", 1000)
    monkeypatch.setattr(writer, "CHUNK_TOKENS", 9000)
    assert export("c", cache_of(tmp_path / "2", documents)) == found


def test_a_huge_document_is_not_decoded_for_each_block(tmp_path, monkeypatch):
    monkeypatch.setattr(ordering, "_SHUFFLED_BLOCK", 1000)
    documents, reads, read = [[1], [2] * 200_000, [3]], [], ChunkReader.read
    monkeypatch.setattr(ChunkReader, "read", lambda *a: reads.append(1) or read(*a))
    cache = cache_of(tmp_path / "cache", documents)
    succeed("export", cache, "--shuffle", format="flat", output_dir=tmp_path / "o", eos_token=0)
    assert sorted(flat_documents(tmp_path / "o/train.bin")) == documents
    assert len(reads) < 20


def test_memory_does_not_grow_with_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(ordering, "_BLOCKS_MIXED", 4)
    monkeypatch.setattr("albert_prep.cache.export._MOST_THREADS", 1)
    peaks = []
    for name, count in (("warm", 100), ("small", 3000), ("large", 30_000)):
        cache = cache_of(tmp_path / name, [np.arange(1, 400)] * count)
        tracemalloc.start()
        flags = {"format": "megatron", "output_dir": tmp_path / f"{name}-out", "eos_token": 0}
        succeed("export", cache, "--shuffle", **flags)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_only_our_own_files_are_replaced(cli, tmp_path):
    cache, out = cache_of(tmp_path / "cache", numbered(200)), tmp_path / "out"

    def export(*words, **flags):
        return cli("export", cache, *words, output_dir=out, eos_token=0, **flags)

    assert export(format="megatron", validation_fraction=0.2).status == 0
    assert "Nothing to do" in export(format="megatron", validation_fraction=0.2).out
    made = files_in(out)
    (out / "train.idx").unlink()
    assert "Wrote" in export(format="megatron", validation_fraction=0.2).out
    assert "format: was megatron, is now flat" in export(format="flat").err
    assert files_in(out) == made
    (out / "val.bin").write_text("mine")
    assert export("--overwrite", format="flat").status == 0
    assert sorted(files_in(out)) == ["export.json", "train.bin", "val.bin"]
    (out / "train.bin").write_text("mine")
    assert "train.bin is not as an export wrote it" in export("--overwrite", format="llmc").err
    assert (out / "train.bin").read_text() == "mine"


def test_a_failed_export_leaves_no_data_and_can_be_run_again(cli, tmp_path):
    cache, out = cache_of(tmp_path / "cache", numbered(9000, longest=400)), tmp_path / "out"
    chunk = next(cache.glob("*.parquet"))
    good = chunk.read_bytes()
    chunk.write_bytes(good[: len(good) * 9 // 10].ljust(len(good) - 20_000) + good[-20_000:])
    flags = {"format": "megatron", "output_dir": out, "eos_token": 0}
    assert "is damaged" in cli("export", cache, **flags).err
    assert list(files_in(out)) == ["export.json"]
    chunk.write_bytes(good)
    assert "9,000 documents" in cli("export", cache, **flags).out


def test_buckets(relay, tmp_path):  # noqa: F811
    bucket, documents = relay.new_bucket(), numbered(300)
    flags = {"format": "megatron", "eos_token": 0, "validation_fraction": 0.2}
    succeed("export", cache_of(f"{bucket}/c", documents), output_dir=f"{bucket}/o", **flags)
    succeed("export", cache_of(tmp_path / "c", documents), output_dir=tmp_path / "o", **flags)
    found = {storage.name(f.path): f.path for f in storage.list_files(f"{bucket}/o")}
    assert {n: storage.read_bytes(path) for n, path in found.items()} == files_in(tmp_path / "o")
    assert json.loads(storage.read_bytes(found["export.json"]))["dtype"] == "uint16"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"format": None}, "Give --format"),
        ({"format": "megatorn"}, "Did you mean megatron"),
        ({"eos_token": None}, "no end-of-document token"),
        ({"eos_token": "[SEPP]"}, "Did you mean [SEP]"),
        ({"sequences": "sentences"}, "Only --format=megatron"),
        ({"sequences": "sentences", "format": "megatron"}, "Drop --eos_token"),
        ({"random_seed": 1}, "is for --shuffle"),
        ({"validation_fraction": 1e-9}, "no document for validation. Raise it"),
        ({"validation_fraction": 1e-9, "format": "llmc"}, "no document for validation"),
    ],
)
def test_refusals(flags, words, cli, tiny_model, tmp_path):
    TokenCache.build_or_load(tmp_path / "c", input_file=SAMPLE, spm_model_file=tiny_model)
    usual = {"format": "flat", "eos_token": "[SEP]", "output_dir": tmp_path / "out"}
    done = cli("export", tmp_path / "c", **(usual | flags))
    assert done.status and words in done.err
    assert not list(tmp_path.glob("out/*.bin"))


@given(st.data(), st.lists(st.lists(st.lists(st.integers(0, 99)), min_size=1), min_size=1))
def test_gathering_is_as_for_lists(data, nested):
    sentences = [sentence for document in nested for sentence in document]
    documents = Documents(
        np.array([i for sentence in sentences for i in sentence], np.uint16),
        np.array(list(map(len, sentences)), np.int32),
        offsets_of(list(map(len, nested))),
    )
    order = data.draw(st.lists(st.integers(0, len(nested) - 1)))
    taken = take(documents, np.array(order, np.int64))
    assert taken.sentence_lengths.tolist() == [len(s) for n in order for s in nested[n]]
    ids, _ = framed(taken, [100, 101], [102], np.uint16)
    rows = [[100, 101, *(i for sentence in nested[n] for i in sentence), 102] for n in order]
    assert ids.tolist() == [i for row in rows for i in row]
