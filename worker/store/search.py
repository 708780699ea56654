"""Search over names and labels, without storing them in Redis.

Redis holds a signature of each record: a Bloom filter of its texts' trigrams. A search reads the details of
only those records whose signature has every bit that the query requires.
"""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from worker.store.records import Status

# Stored signatures depend on these values and on the hash function.
_SIGNATURE_LENGTH = 43
_BITS_PER_CHARACTER = 6
_EMPTY_CHARACTER = 64
_INDEXED_ID_LENGTH = 8
_ID_PREFIX = re.compile("[0-9a-f]{4,}")
_ACCENTS = re.compile("[\u0300-\u036f]")


class SearchDocument(NamedTuple):
    """The immutable searchable values of a record: `texts` match by substring, and `ids` by prefix."""

    texts: list[str | None]
    ids: Sequence[str]

    def compute_signature(self) -> str:
        """Return the Bloom filter that Redis stores, as ASCII."""
        id_prefixes = [id[:_INDEXED_ID_LENGTH] for id in self.ids]
        return _hash_trigrams({*_normalize_texts(self.texts), *id_prefixes}).decode()


class SearchQuery:
    """Matches a record if each whitespace-separated word of `text` does, ignoring case and accents."""

    def __init__(self, text: str) -> None:
        self.words = _normalize_text(text).split()

    def compute_masks(self) -> list[tuple[int, int]]:
        """Return the (1-based index, bit mask) pairs that every match has in its signature."""
        indexed_words = [
            word[:_INDEXED_ID_LENGTH] if _ID_PREFIX.fullmatch(word) else word
            for word in self.words
            if not any(word in status for status in Status)  # A status is mutable, and so not indexed.
        ]
        signature = _hash_trigrams(indexed_words)
        return [(index, mask) for index, mask in enumerate(signature, 1) if mask != _EMPTY_CHARACTER]

    def matches(self, document: SearchDocument, status: Status | None = None) -> bool:
        """Return whether the record with this `document` and `status` matches."""
        text = "\n".join(_normalize_texts([*document.texts, status]))
        return all(
            word in text or (_ID_PREFIX.fullmatch(word) and any(id.startswith(word) for id in document.ids))
            for word in self.words
        )


def _hash_trigrams(texts: Iterable[str]) -> bytearray:
    characters = bytearray([_EMPTY_CHARACTER] * _SIGNATURE_LENGTH)
    for text in texts:
        for start in range(len(text) - 2):
            trigram = text[start : start + 3]
            position = zlib.crc32(trigram.encode()) % (_SIGNATURE_LENGTH * _BITS_PER_CHARACTER)
            index, bit = divmod(position, _BITS_PER_CHARACTER)
            characters[index] |= 1 << bit
    return characters


def _normalize_texts(texts: Iterable[str | None]) -> set[str]:
    return {_normalize_text(text) for text in set(texts) if text}


def _normalize_text(text: str) -> str:
    """Fold case and compatibility forms, and remove the accents of Latin, Greek and Cyrillic letters."""
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    return unicodedata.normalize("NFC", _ACCENTS.sub("", decomposed))
