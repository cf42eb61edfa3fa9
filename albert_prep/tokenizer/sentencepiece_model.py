"""SentencePiece models, with ALBERT's normalization and its rule for digits before commas."""

import threading
from typing import Any

import numpy as np
import sentencepiece

from albert_prep.corpus.batch import TextBatch
from albert_prep.errors import AlbertPrepError
from albert_prep.jit import Bytes, Int32s
from albert_prep.tokenizer import model_proto as proto
from albert_prep.tokenizer.base import Encoded, Tokenizer, flatten
from albert_prep.tokenizer.char_table import CharTable
from albert_prep.tokenizer.documents import offsets_of
from albert_prep.tokenizer.normalization import fold, for_sentencepiece
from albert_prep.tokenizer.segmenters import Model, UInt32s
from albert_prep.tokenizer.spec import TokenizerSpec
from albert_prep.tokenizer.trie import ROOT, SECOND_ROOT, build_trie
from albert_prep.tokenizer.vocabulary import SPACE_MARKED, Vocabulary
from albert_prep.tokenizer.word_cache import WordCache

_UNKNOWN_PENALTY = 10.0  # SentencePiece scores an unknown character this far under any piece

# The kernel must agree with the installed SentencePiece on these before it is trusted.
_PROBES = (
    "In 2019, about 1,500 well-read visitors (mostly locals) came.",
    "ﬁne ＷＩＤＥ ½ x²  tabs\tand\u00a0more \u200b \x07 …",
    "Grüße, кошка, 한국어, 天亮了, ม้า, पक्का, ᚠᚢᚦ 🙂🙂",
)


class SentencePieceTokenizer(Tokenizer):
    """Unigram models with the usual settings go through the word cache; others go the plain way."""

    def __init__(self, spec: TokenizerSpec) -> None:
        self.spec = spec
        self._proto: Any = proto.parse_model(spec.model)
        try:
            self._processor = sentencepiece.SentencePieceProcessor(model_proto=spec.model)
        except (RuntimeError, OSError, ValueError) as error:
            raise AlbertPrepError(
                f"SentencePiece cannot load {spec.origin}: {error}. If it is cut short, copy or "
                "download it again."
            ) from None
        self._types = np.array([piece.type for piece in self._proto.pieces])
        self._scores = np.array([piece.score for piece in self._proto.pieces], np.float32)
        self.vocabulary = self._read_vocabulary()
        self.rewrites = self._digit_comma_rewrites()
        self._lock = threading.Lock()
        self._cache: WordCache | None = None
        self._has_tried_cache = False

    def normalize(self, text: str) -> str:
        return for_sentencepiece(text, self.spec.normalization)

    def ends_document(self, line: str) -> bool:
        return not self.normalize(line)

    @property
    def releases_gil(self) -> bool:
        return self.word_cache() is not None

    def encode_plainly(self, text: str) -> list[int]:
        """A sentence's ids by SentencePiece itself: the definition that the kernel must match."""
        ids: list[int] = self._processor.encode(self.normalize(text))
        if self.rewrites.keys().isdisjoint(ids):
            return ids
        return [new for old in ids for new in self.rewrites.get(old, (old,))]

    def encode_sentences(self, batch: TextBatch) -> Encoded:
        if cache := self.word_cache():
            return cache.encode(batch)
        return flatten([self.encode_plainly(text) for text in batch.sentences()])

    def word_cache(self) -> WordCache | None:
        """The fast path, made on first use, if this model allows it."""
        with self._lock:
            if not self._has_tried_cache and self._words_are_independent():
                cache = self._make_cache()
                found, _ = cache.encode(TextBatch.of([_PROBES]))
                expected = [i for text in _PROBES for i in self.encode_plainly(text)]
                self._cache = cache if found.tolist() == expected else None
            self._has_tried_cache = True
            return self._cache

    def _ids_of_type(self, *types: int) -> list[int]:
        return list(np.flatnonzero(np.isin(self._types, types)).tolist())

    def _read_vocabulary(self) -> Vocabulary:
        pad, eos = self._processor.pad_id(), self._processor.eos_id()
        return Vocabulary(
            [piece.piece for piece in self._proto.pieces],
            SPACE_MARKED,
            frozenset(self._ids_of_type(proto.UNKNOWN, proto.CONTROL, proto.UNUSED)),
            unk=self._processor.unk_id(),
            pad=pad if pad >= 0 else None,
            eos=eos if eos >= 0 else None,
        )

    def _digit_comma_rewrites(self) -> dict[int, list[int]]:
        if not self.spec.normalization.split_digit_comma:
            return {}
        comma = self._processor.piece_to_id(",")
        return {
            i: [*self._processor.encode(piece[:-1].replace("▁", "")), comma]
            for i, piece in enumerate(self.vocabulary.pieces)
            if piece.endswith(",") and piece[-2:-1].isdigit()
        }

    def _words_are_independent(self) -> bool:
        """Whether a line's ids are those of its words, one after another, near-ties aside."""
        trainer, normalizer, pieces = self._proto.trainer, self._proto.normalizer, self._pieces()
        return bool(
            trainer.model_type == proto.UNIGRAM
            and not trainer.treat_whitespace_as_suffix
            and normalizer.add_dummy_prefix
            and normalizer.remove_extra_whitespaces
            and normalizer.escape_whitespaces
            and "▁" in pieces  # else unknowns on both sides of a space would merge
            and not any(piece.rfind("▁") > 0 for piece in pieces)
            and not any(" " in symbol for symbol in self._symbols())
            and self._scores[self._types == proto.NORMAL].max(initial=0) <= 0
        )

    def _pieces(self) -> dict[str, int]:
        """The pieces that text can match."""
        pieces = self.vocabulary.pieces
        return {pieces[i]: i for i in self._ids_of_type(proto.NORMAL, proto.USER_DEFINED)}

    def _symbols(self) -> list[str]:
        return [self.vocabulary.pieces[i] for i in self._ids_of_type(proto.USER_DEFINED)]

    def _make_cache(self) -> WordCache:
        rules, pieces = self.spec.normalization, self._pieces()
        chars = CharTable(
            lambda char: " " if char.isspace() else fold(char, rules),
            composes=rules.keep_accents,
            lowers=rules.do_lower_case,
        )
        scores = self._scores.copy()
        unk_score = scores[self._types == proto.NORMAL].min() - np.float32(_UNKNOWN_PENALTY)
        scores[self._types == proto.USER_DEFINED] = np.nan
        fallback = range(256 if self._proto.trainer.byte_fallback else 0)
        symbols = self._symbols()  # again under the second root, to shelter them from the rules
        ids = [*pieces.values(), *(pieces[symbol] for symbol in symbols)]
        roots = [ROOT] * len(pieces) + [SECOND_ROOT] * len(symbols)
        model = Model(
            False,
            chars.arrays,
            build_trie([*pieces, *symbols], ids, roots),
            self._processor.unk_id(),
            scores,
            float(unk_score),
            *_unpack_rules(self._proto.normalizer.precompiled_charsmap),
            np.array([self._processor.piece_to_id(f"<0x{b:02X}>") for b in fallback], np.int32),
            *_flat_rewrites(self.rewrites, len(scores)),
        )
        return WordCache(model, chars, self.encode_plainly)


def _unpack_rules(blob: bytes) -> tuple[UInt32s, Bytes]:
    """A model's normalization is the trie's size in 4 bytes, the trie, then the replacements."""
    if not blob:
        return np.zeros(256, np.uint32), np.zeros(1, np.uint8)
    end = 4 + int.from_bytes(blob[:4], "little")
    replacements = np.frombuffer(bytearray(blob[end:] + b"\0"), np.uint8)
    return np.frombuffer(blob[4:end], np.uint32).copy(), replacements


def _flat_rewrites(rewrites: dict[int, list[int]], size: int) -> tuple[Int32s, Int32s]:
    lengths = np.ones(size, np.int64)
    lengths[list(rewrites)] = [len(ids) for ids in rewrites.values()]
    offsets, flat = offsets_of(lengths), np.repeat(np.arange(size, dtype=np.int32), lengths)
    for piece, ids in rewrites.items():
        flat[offsets[piece] : offsets[piece + 1]] = ids
    return offsets.astype(np.int32), flat
