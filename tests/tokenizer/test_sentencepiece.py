import unicodedata
from collections import Counter

import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st

from albert_prep.corpus.batch import TextBatch
from albert_prep.tokenizer.kernels import word_table
from tests.commands import succeed
from tests.data import MANY_SCRIPTS, cached_documents, train_model
from tests.tokenizer.texts import LINES


def by_the_rules(model, line, lower=True, keep_accents=False, digit_comma=True):
    """The definition, stated with SentencePiece alone."""
    line = " ".join(line.split())
    if keep_accents:
        line = unicodedata.normalize("NFC", line)
    else:
        line = "".join(
            c for c in unicodedata.normalize("NFKD", line) if not unicodedata.combining(c)
        )
    ids = []
    for i in model.encode(line.lower() if lower else line):
        piece = model.id_to_piece(i)
        if digit_comma and len(piece) > 1 and piece[-1] == "," and piece[-2].isdigit():
            ids += [*model.encode(piece[:-1].replace("▁", "")), model.piece_to_id(",")]
        else:
            ids.append(i)
    return ids


KINDS = {
    "byte fallback": ({"byte_fallback": True, "vocab_size": 800}, True),
    "identity": ({"normalization_rule_name": "identity"}, True),
    "case folding": ({"normalization_rule_name": "nmt_nfkc_cf"}, True),
    "symbols": ({"user_defined_symbols": ["…", "ﬁ", "the", "66", "▁a", "ｶ"]}, True),
    "bpe": ({"model_type": "bpe"}, True),
    "bpe with bytes": ({"model_type": "bpe", "byte_fallback": True, "vocab_size": 800}, True),
    "pieces span words": ({"split_by_whitespace": False}, False),
    "no prefix": ({"add_dummy_prefix": False}, False),
    "suffix": ({"treat_whitespace_as_suffix": True}, False),
    "keeps spaces": ({"remove_extra_whitespaces": False}, False),
}


@pytest.fixture(scope="module", params=["albert", "t5", "xlmr", *KINDS])
def model(request, tmp_path_factory):
    if request.param in KINDS:
        options, is_fast = KINDS[request.param]
        path = train_model(tmp_path_factory.mktemp("spm") / "m.model", **options)
    else:
        path, is_fast = request.getfixturevalue("published")(request.param), True
    return path, sentencepiece.SentencePieceProcessor(model_file=str(path)), is_fast


@pytest.mark.parametrize(("lower", "keep"), [(True, False), (False, True), (True, True)])
@settings(max_examples=30)
@given(lines=st.lists(LINES, min_size=4, max_size=12))
def test_ids_are_those_of_sentencepiece(model, tokenizer_for, lower, keep, lines):
    path, plain, is_fast = model
    tokenizer = tokenizer_for(spm_model_file=path, do_lower_case=lower, keep_accents=keep)
    assert (tokenizer.word_cache() is not None) == is_fast
    expected = [by_the_rules(plain, line, lower, keep) for line in lines]
    assert tokenizer.encode_texts(lines * 2) == expected * 2  # cold, and from the cache


@pytest.fixture(scope="module")
def albert(published, tokenizer_for):
    path = published("albert")
    return tokenizer_for(spm_model_file=path), sentencepiece.SentencePieceProcessor(model_file=path)


def test_a_near_tie_breaks_as_it_does_in_its_own_line(albert):
    tokenizer, plain = albert
    lines = [
        f"{'a boat in the lock ' * n}{word}" for n in range(150) for word in ("666", "overruling")
    ]
    expected = [by_the_rules(plain, line) for line in lines]
    assert len({tuple(ids[-2:]) for ids in expected}) > 2  # the same word really does differ
    assert tokenizer.encode_texts(lines) == expected


def test_the_library_gets_a_line_only_up_to_its_last_near_tie(albert, monkeypatch):
    tokenizer, plain = albert
    cache, sent = tokenizer.word_cache(), []
    encode = cache._plain
    monkeypatch.setattr(cache, "_plain", lambda text: sent.append(text) or encode(text))
    heads = [f"{'a boat in the lock ' * n}overruling or overruling" for n in range(30, 150)]
    lines = [f"{head}{' and the river' * 40}" for head in heads]
    assert tokenizer.encode_texts(lines) == [by_the_rules(plain, line) for line in lines]
    assert [text.strip() for text in sent] == heads


def test_only_a_true_near_tie_sends_a_long_line_to_the_library(albert, monkeypatch):
    tokenizer, plain = albert
    words = ["justifying", "expedite", "vexation", "peoples", "yonder,", "2:24", "(ardors)"]
    lines = [f"{'a boat. in the lock ' * n}{word}" for n in range(50, 2000, 90) for word in words]
    assert tokenizer.encode_texts(lines) == [by_the_rules(plain, line) for line in lines]
    monkeypatch.setattr(tokenizer.word_cache(), "_plain", None)
    close = "a boat in the lock " * 1500 + "vexation"  # its margin alone is too small here
    assert tokenizer.encode_texts([close]) == [by_the_rules(plain, close)]


@pytest.mark.parametrize(
    "line",
    ["word " * 200_000, "ab" * 50_000, "天亮了" * 5_000, "ﷺ" * 3_000, "1," * 20_000, "." * 9_000],
    ids=range(6),
)
def test_huge_lines_and_words(albert, line):
    tokenizer, plain = albert
    lines = ["before", line, "after"]
    assert tokenizer.encode_texts(lines) == [by_the_rules(plain, text) for text in lines]


def test_a_full_word_cache_still_gives_the_same_ids(
    tiny_model, tokenizer_for, sample_corpus, monkeypatch
):
    monkeypatch.setattr(word_table, "_ENTRIES", 4)
    tokenizer = tokenizer_for(spm_model_file=tiny_model, split_digit_comma=False)
    plain = sentencepiece.SentencePieceProcessor(model_file=str(tiny_model))
    lines = sample_corpus.read_text().splitlines()
    assert tokenizer.encode_texts(lines) == [
        by_the_rules(plain, t, digit_comma=False) for t in lines
    ]


def test_the_digit_comma_rule_and_its_flag(published, tokenizer_for, albert):
    pieces = albert[0].vocabulary.pieces
    off = tokenizer_for(spm_model_file=published("albert"), split_digit_comma=False)
    assert [pieces[i] for i in off.encode_texts(["in 1990, it"])[0]] == ["▁in", "▁1990,", "▁it"]
    assert [pieces[i] for i in albert[0].encode_texts(["in 1990, it"])[0]] == [
        "▁in",
        "▁1990",
        ",",
        "▁it",
    ]


@pytest.mark.parametrize("pair", [("バス", "ハス"), ("ม้า", "มา"), ("año", "ano"), ("पक्का", "पकका")])
def test_keep_accents_keeps_words_apart(published, tokenizer_for, pair):
    path = published("xlmr")
    keeping = tokenizer_for(spm_model_file=path, do_lower_case=False, keep_accents=True)
    marked, bare, decomposed = keeping.encode_texts([*pair, unicodedata.normalize("NFD", pair[0])])
    assert marked == decomposed != bare
    assert "".join(keeping.vocabulary.pieces[i] for i in marked) == f"▁{pair[0]}"
    stripped = tokenizer_for(spm_model_file=path, do_lower_case=True, keep_accents=False)
    assert len({tuple(ids) for ids in stripped.encode_texts(pair)}) == 1


def test_a_line_that_normalizes_to_nothing_ends_a_document(tmp_path):
    (tmp_path / "a.txt").write_text("the sea\n\u0301\nthe sun\n\x01\nthe moon\n\n\x02\n")
    succeed(
        "tokenize",
        input_file=tmp_path / "a.txt",
        spm_model_file=train_model(tmp_path / "m.model"),
        cache_dir=tmp_path / "c",
    )
    assert [len(document) for document in cached_documents(tmp_path / "c")] == [1, 2]


def test_what_has_no_tokens_is_counted(tiny_model, tokenizer_for):
    counts = Counter()
    batch = TextBatch.of([["\x01"], ["the sea", "\x02", MANY_SCRIPTS[1]]])
    documents = tokenizer_for(spm_model_file=tiny_model).encode(batch, counts)
    assert (len(documents), len(documents.sentence_lengths)) == (1, 2)
    assert (counts["skipped_no_tokens"], counts["sentences_without_tokens"]) == (1, 2)
    assert counts["unknown_tokens"] == documents.ids.tolist().count(1) > 0


@pytest.mark.parametrize(
    ("rule", "is_fast"),
    [("20 73\t78", False), ("65 20 73\t78", True), ("74 68\t64", True), ("61\t6F 20 6F", True)],
)
def test_a_model_with_rules_of_its_own(tokenizer_for, tmp_path, rule, is_fast):
    (tmp_path / "rules.tsv").write_text(rule + "\n")
    path = train_model(tmp_path / "m.model", normalization_rule_tsv=str(tmp_path / "rules.tsv"))
    tokenizer, lines = tokenizer_for(spm_model_file=path), ["The sea", "a boat on the lock", "THE"]
    plain = sentencepiece.SentencePieceProcessor(model_file=str(path))
    assert tokenizer.encode_texts(lines) == [by_the_rules(plain, line) for line in lines]
    assert (tokenizer.word_cache() is not None) == is_fast
