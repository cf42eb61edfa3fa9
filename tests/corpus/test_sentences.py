import gzip
import json
import string
import subprocess
from collections import Counter
from itertools import chain, pairwise

import pyarrow.parquet as pq
import pytest
import sentencepiece
import sentencex
from hypothesis import given
from hypothesis import strategies as st

from albert_prep import TokenCache
from albert_prep.base.errors import AlbertPrepError
from albert_prep.corpus import sentence_library
from albert_prep.corpus import sentence_library as library
from albert_prep.corpus.batch import TextBatch
from albert_prep.corpus.sentence_library import sentences_of
from albert_prep.corpus.sentences import SentenceRule, sentence_starts, split_sentences
from tests.commands import succeed
from tests.corpus.helpers import documents, read_batches, tokenizer_of, write
from tests.data import MANY_SCRIPTS, cached_documents, train_model


@pytest.mark.parametrize(
    "sentences",
    [
        ["天亮了。", "鸟在叫！", "你醒了吗？"],
        ["सुबह हुई। ", "पक्षी बोले।"],
        ["Dr. Vale paid 3.50 for it. ", "Was it enough?"],
        ["no marks at all " * 600],
        ["天亮了。", "小鸟在窗外不停地叫！"] * 500,
        ["The tide came in at 4.15 today. ", "Mr. Roe left. "] * 500,
    ],
    ids=range(6),
)
def test_sentences(sentences):
    assert sentences_of("".join(sentences), "en") == [sentence.strip() for sentence in sentences]


@given(
    st.text(st.sampled_from('aB .!?"()。「」।…\u2028\0é') | st.characters(codec="utf-8")),
    st.sampled_from([1, 200]),
    st.sampled_from(["en", "de", "ja", "th", "el", "unknown"]),
)
def test_only_white_space_is_lost(text, times, language):
    sentences = sentences_of(text * times, language)
    assert "".join("".join(sentences).split()) == "".join((text * times).split())


_WORDS = [
    "a",
    "B",
    "Mr",
    "1",
    "ii",
    "The",
    "it's",
    "U.S",
    "é",
    "天",
    "•",
    "\t",
    "\x1c",
    "\xa0",
    "\u3000",
]
_PARTS = st.sampled_from([*_WORDS, *" " * 12, *string.punctuation, *".?!。"])
_CHARS = st.characters(codec="utf-8", exclude_characters="\r\n")
_LINES = st.lists(_PARTS | _PARTS | _CHARS, max_size=40).map("".join)


@given(
    st.lists(st.lists(_LINES, min_size=1, max_size=4), min_size=1, max_size=4),
    st.sampled_from(["en", "de", "el", "hy", "my", "ja", "pt-BR"]),
)
def test_a_batch_has_the_sentences_that_the_library_finds_line_by_line(given, language):
    expected = [[s for line in lines for s in sentences_of(line, language)] for lines in given]
    assert split_sentences(TextBatch.of(given), language).to_lists() == [
        e or [""] for e in expected
    ]

    whole = TextBatch.of([["\r\n".join(lines)] for lines in given])
    starts = sentence_starts(whole, SentenceRule(True, language)).tolist()
    later = [sentence.encode() for each in expected for sentence in each[1:]]
    assert [
        whole.data.tobytes()[at:][: len(s)] for at, s in zip(starts, later, strict=True)
    ] == later


@pytest.mark.parametrize(("language", "marks"), [("en", b"!).?"), ("el", b"!).;?")])
def test_the_library_is_asked_what_divides_a_line(language, marks):
    assert library.dividing_bytes(language) == marks


@pytest.fixture
def children(monkeypatch):
    """Helpers start at once, and are listed here."""
    started, start = [], subprocess.Popen
    monkeypatch.setattr(sentence_library, "_BYTES_BEFORE_WORKERS", 0)
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1]
    )
    return started


def test_helper_processes_split_one_compressed_file(children, tiny_model, tmp_path):
    rows = (
        json.dumps({"text": f"It rains on day {n}. We stay. He left. Good."}) for n in range(30_000)
    )
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(rows).encode()))
    flags = {
        "input_file": tmp_path / "a.jsonl.gz",
        "spm_model_file": tiny_model,
        "objective": "sop",
    }
    succeed("tokenize", **flags, cache_dir=tmp_path / "one", direct_num_workers=1)
    assert not children
    succeed("tokenize", **flags, cache_dir=tmp_path / "many", direct_num_workers=6)
    assert children and all(child.returncode is not None for child in children)
    (one,), (many,) = ((tmp_path / name).glob("*.parquet") for name in ("one", "many"))
    assert one.read_bytes() == many.read_bytes()
    assert {len(row) for row in pq.read_table(many)["sentence_lengths"]} == {4}


def test_a_helper_that_is_killed_is_an_error(children):
    with sentence_library.sentence_splitter_pool() as sentence_ends:
        assert list(sentence_ends(["Né. Oui.".encode()], "fr")) == [5, 9]
        children[0].kill()
        with pytest.raises(AlbertPrepError, match="was killed by SIGKILL"):
            sentence_ends([b"One. Two."], "en")


def test_text_that_the_library_drops_is_put_back(monkeypatch):
    monkeypatch.setattr(sentencex, "segment", lambda *_: ["One.", "changed", "Three.", "Four"])
    assert sentences_of("One. Two. Three. Four!", "en") == ["One.", "Two. Three.", "Four!"]


def test_the_library_sees_a_long_text_in_short_windows(monkeypatch):
    sizes, segment = [], sentencex.segment
    monkeypatch.setattr(sentencex, "segment", lambda c, t: sizes.append(len(t)) or segment(c, t))
    assert len(sentences_of("好。" * 5000, "zh")) == 5000
    assert max(sizes) <= 256 and sum(sizes) < 15_000


def test_splitting_is_on_for_whole_documents_and_off_for_text(tmp_path):
    line, other = "It rains. We stay.", "Most of this text has one sentence on a line."
    write(tmp_path, "a.txt", f"{line}\n{other}")
    write(tmp_path, "b.jsonl", json.dumps({"text": f"Title\n\n{line}"}))
    split = ["It rains.", "We stay."]
    assert documents(tmp_path, split_sentences=None) == [[line, other], ["Title", *split]]
    assert documents(tmp_path, split_sentences=True) == [[*split, other], ["Title", *split]]
    assert documents(tmp_path, split_sentences=True, whole=True) == [
        [f"{line}\n{other}"],
        [f"Title\n\n{line}"],
    ]
    batches, _ = read_batches(tmp_path, split_sentences=True)
    assert [batch.blank_ends_document for batch in batches] == [True, False]


def encoded(tokenizer, lines):
    batch = TextBatch.of([lines, lines])
    found = tokenizer.encode(split_sentences(batch, "en"), Counter())
    edges = found.sentence_offsets[: found.firsts[1] + 1].tolist() if len(found) else []
    assert found.sentence_lengths.all() and len(found.sentence_lengths) == 2 * len(edges[1:])
    return [found.ids[start:end].tolist() for start, end in pairwise(edges)]


@given(st.lists(_LINES, min_size=1, max_size=4))
def test_splitting_changes_no_id(tiny_model, lines):
    tokenizer = tokenizer_of(spm_model_file=tiny_model)
    expected = [token for line in lines for token in tokenizer.encode_plainly(line)]
    assert list(chain(*encoded(tokenizer, lines))) == expected


@pytest.mark.parametrize(
    ("line", "sentences"),
    [
        ("We use ASP.NET here. It works.", ["▁we ▁use ▁as p .", "net ▁here .", "▁it ▁works ."]),
        ("保存します。設定を開きます。", ["▁ <unk>"]),
        ("He left. “Go,” she said.", ["▁he ▁left .", "▁ <unk> go , <unk> ▁she ▁said ."]),
        ("A café. 図書館。 Ends here.", ["▁a ▁cafe .", "▁ <unk>", "▁ends ▁here ."]),
    ],
)
def test_albert_s_ids_are_cut_where_sentences_start(published, line, sentences):
    tokenizer = tokenizer_of(spm_model_file=published("albert"))
    library = sentencepiece.SentencePieceProcessor(model_file=published("albert"))
    found = encoded(tokenizer, [line])
    assert [" ".join(map(library.id_to_piece, ids)) for ids in found] == sentences
    assert list(chain(*found)) == library.encode(line.lower().replace("é", "e"))


@pytest.mark.parametrize("route", ["file", "cleaned file", "documents"])
def test_text_with_no_spaces_gets_its_sentences_and_no_word_start(tmp_path, route):
    text, model = MANY_SCRIPTS[1], train_model(tmp_path / "spiece.model")
    flags = {"input_file": write(tmp_path, "a.jsonl", json.dumps({"text": text}))}
    flags |= {"deduplicate": "exact"} if route == "cleaned file" else {}
    if route == "documents":
        flags = {"documents": [text], "key": "1"}
    flags |= {"normalize": "albert", "do_lower_case": False}  # so each line is encoded alone
    TokenCache.build_or_load(
        tmp_path / "c", spm_model_file=model, split_sentences=True, progress=False, **flags
    )
    [sentences] = cached_documents(tmp_path / "c")
    library = sentencepiece.SentencePieceProcessor(model_file=str(model))
    assert list(chain(*sentences)) == library.encode(text)
    assert library.decode(sentences) == ["天亮了。", "鸟在叫!", "你醒了吗?", "我们去河边看船。"]
