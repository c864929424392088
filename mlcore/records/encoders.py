"""What is recorded about pretrained encoders, and about the vectors that they have computed."""

from mlcore.records.base import Record

ENCODER, EMBEDDING = "encoder", "embedding"
"""Their kinds of output."""


class StoredEncoder(Record):
    """Beside it lie the encoder's files. Its key is a digest of them."""

    name: str
    files: dict[str, str]
    """The SHA-256 of each."""


class EncoderPin(Record):
    """What a name stood for when a pipeline first used it."""

    name: str
    commit: str | None
    """On Hugging Face."""
    weights: str
    """The key of the stored encoder."""
    sought: list[str] = []
    """The names of the files that were looked for. If others matter now, the same commit is fetched again."""


class EncoderSpec(Record):
    """An encoder as a feature uses it. Features with equal ones share their cached vectors and their tuned layers."""

    weights: str
    type: str
    """Of the column."""
    max_tokens: int | None = None
    fine_tune: int = 0


class Embedded(Record):
    """Beside it lie the vectors of one partition's distinct values, and their index."""

    values: int
    computed: int
    """The rest were copied from other partitions."""


class LastEmbedded(Record):
    keys: list[str]
    """The embeddings of the last run's partitions, and of those that the monitor has read since."""
