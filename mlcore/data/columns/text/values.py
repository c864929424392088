"""Text, as trimmed strings."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.cells import as_text, blanked
from mlcore.data.columns.declared import Column
from mlcore.data.columns.values import ColumnValues, Converted, Guess, Sampled

LONE_TOKENS = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{S}?!])"
"""Each of these characters is a token by itself: scripts that put no spaces between words, symbols, and two marks
that carry meaning."""
_WORD = r"[\p{L}\p{M}\p{N}]+"
_THINNED_TEXTS, _DROPPED_WORDS = 1 / 3, 0.4


class TextValues(ColumnValues):
    precedence = 3
    measure = "length"
    measured = staticmethod(pc.utf8_length)

    def parse(self, column: Column, source: pa.Array) -> Converted:
        return Converted(blanked(as_text(source), self.file.markers))

    @staticmethod
    def mixed(values: pa.Array, others: pa.Array, random: np.random.Generator) -> pa.Array:
        """A text loses words, which shows the ones that matter, or it ends as the other does."""

        def mix(text: str, other: str) -> str:
            # A script without spaces is cut between characters.
            between = " " if " " in text or text.isascii() else ""
            words, ending = (each.split() if between else list(each) for each in (text, other))
            if random.random() < _THINNED_TEXTS:
                return between.join(word for word in words if random.random() > _DROPPED_WORDS) or text
            cut = random.uniform(0.2, 0.8)
            return between.join(words[: round(len(words) * cut)] + ending[round(len(ending) * cut) :]) or text

        pairs = zip(values.to_pylist(), others.to_pylist(), strict=True)
        return pa.array([text and mix(text, other or "") for text, other in pairs], pa.string())

    @staticmethod
    def recognise(column: Sampled) -> Guess | None:
        present = column.present
        spaces = pc.mean(pc.count_substring(present, " ")).as_py()
        is_unspaced_script = pc.mean(pc.binary_length(present)).as_py() > 2 * pc.mean(pc.utf8_length(present)).as_py()
        is_text = (spaces >= 2 or is_unspaced_script) and column.distinct > min(0.3 * len(present), 1000)
        return Guess(column.name, "text", column.text) if is_text else None


def token_counts(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """How many tokens the transform finds in each text."""
    words = pc.replace_substring_regex(texts.fill_null(""), LONE_TOKENS, " x ")
    return np.asarray(pc.count_substring_regex(words, _WORD))


def count_longer(texts: pa.Array | pa.ChunkedArray, tokens: int) -> int:
    """How many of the texts have more than so many tokens."""
    return int(np.count_nonzero(token_counts(texts.filter(pc.greater(pc.utf8_length(texts), tokens))) > tokens))
