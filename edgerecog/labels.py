"""Label equivalence: spellings that differ only in case, spacing or Unicode form are one label."""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache

# Soft hyphen, zero-width space, direction marks, word joiner and byte order mark: pasted text carries them.
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))


@lru_cache(maxsize=4096)
def normalize_label(label: str) -> str:
    """Return the comparison key of `label`. The key is never stored or displayed."""
    folded = unicodedata.normalize("NFKD", label.translate(_INVISIBLE_CHARACTERS)).casefold()
    return " ".join(unicodedata.normalize("NFKC", folded).split())


def unify_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Map each of `labels` to the first spelling among them that has the same key."""
    spelling_by_key: dict[str, str] = {}
    return {
        label: spelling_by_key.setdefault(normalize_label(label), label) for label in dict.fromkeys(labels)
    }
