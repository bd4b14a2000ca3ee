"""Text as a sequence of words, for next-word prediction."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

MAX_WORDS = 10_000

_WORD = re.compile(r"\w+(?:'\w+)*")


def split_words(text: str) -> list[str]:
    """The words in lower case, without punctuation."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold().replace("’", "'"))


def commonest_words(texts: Iterable[str], most: int = MAX_WORDS) -> list[str]:
    """The commonest first. The list reveals the texts."""
    counts = Counter(word for text in texts for word in split_words(text))
    return [word for word, _ in counts.most_common(most)]
