"""What is done to a line before a model sees it. The kernel's tables are derived from these."""

import unicodedata

from albert_prep.tokenizer.spec import Normalization

_IDEOGRAPHS = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)


def for_sentencepiece(line: str, rules: Normalization) -> str:
    """ALBERT's normalization of a line."""
    return fold(" ".join(line.split()), rules)


def fold(text: str, rules: Normalization) -> str:
    """The part of ALBERT's normalization that changes characters."""
    if not text.isascii():
        if rules.keep_accents:
            text = unicodedata.normalize("NFC", text)
        else:
            text = unicodedata.normalize("NFKD", text)
            text = "".join([char for char in text if not unicodedata.combining(char)])
    return text.lower() if rules.do_lower_case else text


def for_wordpiece(text: str, rules: Normalization) -> str:
    """BERT's normalization, with spaces round ideographs and punctuation."""
    text = "".join(map(_cleaned, text))
    if rules.keep_accents:
        text = unicodedata.normalize("NFC", text)
    if rules.do_lower_case:
        text = text.lower()
        if not rules.keep_accents:
            text = unicodedata.normalize("NFD", text)
            text = "".join([char for char in text if unicodedata.category(char) != "Mn"])
    return "".join([f" {char} " if _is_punctuation(char) else char for char in text])


def _cleaned(char: str) -> str:
    if char in "\t\n\r":
        return " "
    if char == "\ufffd" or unicodedata.category(char) in ("Cc", "Cf"):
        return ""
    if char.isspace():
        return " "
    if char >= "\u3400" and any(low <= ord(char) <= high for low, high in _IDEOGRAPHS):
        return f" {char} "
    return char


def _is_punctuation(char: str) -> bool:
    if char.isascii():
        return char > " " and not char.isalnum()
    return unicodedata.category(char).startswith("P")


def count_marks(text: str) -> int:
    """The accents, vowel signs and tone marks in a text, however they are spelled."""
    if text.isascii():
        return 0
    return sum(unicodedata.category(c)[0] == "M" for c in unicodedata.normalize("NFD", text))
