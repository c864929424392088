"""How many tokens of a text a model reads by default, and how many texts that still cuts."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mlcore.config import Pipeline
from mlcore.config.features import MAX_TOKENS
from mlcore.data.columns.text.values import count_longer, token_counts
from mlcore.records.model import InputSpec

_WHOLE_SHARE = 0.995
_LONGEST = 4096
# Every text is padded to the same length, and the transform holds all the texts of one piece.
_TOKENS_IN_MEMORY, _TEXTS_IN_A_PIECE = 2**26, 2**16


def default_length_texts(config: Pipeline) -> list[str]:
    return [name for name, each in config.features.items() if each.type == "text" and not each.max_tokens]


def with_text_lengths(config: Pipeline, sample: pa.Table, rows: int) -> Pipeline:
    """The settings with `max_tokens` filled in. `sample` is of the `rows` that the run reads.

    All texts get one length, so that they go on sharing a vocabulary. It is a power of two, and so seldom changes
    from one night to the next.
    """
    names = default_length_texts(config)
    needed = max(np.quantile(token_counts(sample[name]), _WHOLE_SHARE) for name in names)
    length, most = MAX_TOKENS, min(_LONGEST, _TOKENS_IN_MEMORY // min(rows * len(names), _TEXTS_IN_A_PIECE))
    while length < needed and 2 * length <= most:
        length *= 2
    features = {name: config.features[name].model_copy(update={"max_tokens": length}) for name in names}
    return config.model_copy(update={"features": config.features | features})


def cut_text_notes(inputs: Sequence[InputSpec], sample: pa.Table) -> list[str]:
    notes = []
    for spec in inputs:
        if spec.profile and (most := spec.profile.max_tokens) and (cut := count_longer(sample[spec.name], most)):
            share = cut / (sample.num_rows - sample[spec.name].null_count)
            notes.append(
                f"About {share:.1%} of the texts in {spec.name!r} are cut, since the model reads their first {most:,} "
                "tokens. The feature's `max_tokens` sets how many."
            )
    return notes
