import json

import pytest
import sentencex
from hypothesis import given
from hypothesis import strategies as st

from albert_prep.corpus.sentences import sentences_of
from tests.corpus.helpers import documents, read_batches, write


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


def test_text_that_the_library_drops_is_put_back(monkeypatch):
    monkeypatch.setattr(sentencex, "segment", lambda *_: ["One.", "changed", "Three.", "Four"])
    assert sentences_of("One. Two. Three. Four!", "en") == ["One.", "Two. Three.", "Four!"]


def test_the_library_sees_a_long_text_in_short_windows(monkeypatch):
    sizes, segment = [], sentencex.segment
    monkeypatch.setattr(sentencex, "segment", lambda c, t: sizes.append(len(t)) or segment(c, t))
    assert len(sentences_of("好。" * 5000, "zh")) == 5000
    assert max(sizes) <= 256 and sum(sizes) < 15_000


def test_splitting_is_on_for_whole_documents_and_off_for_text(tmp_path):
    line = "It rains. We stay."
    write(tmp_path, "a.txt", line)
    write(tmp_path, "b.jsonl", json.dumps({"text": f"Title\n\n{line}"}))
    split = ["It rains.", "We stay."]
    assert documents(tmp_path, split_sentences=None) == [[line], ["Title", *split]]
    assert documents(tmp_path, split_sentences=True) == [split, ["Title", *split]]
    assert documents(tmp_path, split_sentences=True, whole=True) == [[line], [f"Title\n\n{line}"]]
    batches, _ = read_batches(tmp_path, split_sentences=True)
    assert [batch.blank_ends_document for batch in batches] == [True, False]
