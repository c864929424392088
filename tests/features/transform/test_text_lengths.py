import pyarrow as pa
import pytest
import tensorflow as tf

from mlcore.config import Pipeline
from mlcore.data.columns.text.tensors import tokens_of
from mlcore.data.columns.text.values import token_counts
from mlcore.features.transform.text_lengths import cut_text_notes, with_text_lengths
from mlcore.records.model import InputSpec
from tests.pipelines import SETTINGS


@pytest.mark.parametrize(
    ("words", "rows", "length"), [(5, 10, 128), (200, 10, 256), (9000, 10, 4096), (9000, 1e6, 1024)]
)
def test_the_default_length_holds_the_longer_texts_within_memory(words, rows, length):
    features = {"title": "text", "body": "text", "set": {"type": "text", "max_tokens": 3}}
    texts = ["a b", None, "word " * words]
    sample = pa.table({"title": ["a"] * 3, "body": texts, "set": texts})
    chosen = with_text_lengths(Pipeline.model_validate(SETTINGS | {"features": features}), sample, rows).features
    assert [each.max_tokens for each in chosen.values()] == [length, length, 3]


def test_the_share_of_texts_that_are_cut_is_reported():
    spec = InputSpec(name="body", type="text", profile={"max_tokens": 3})
    (note,) = cut_text_notes([spec], pa.table({"body": ["one two three", "a b c d", "a", "b", None]}))
    assert "25.0% of the texts in 'body'" in note and "max_tokens" in note
    assert cut_text_notes([spec], pa.table({"body": ["one two three"]})) == []


def test_tokens_are_counted_as_the_transform_splits_them():
    texts = ["It's 5 o'clock, café?!", "東京に行くtomorrow", "", "€5 -- x_y"]
    found = tokens_of(tf.constant(texts)).indices[:, 0].numpy().tolist()
    assert token_counts(pa.array(texts)).tolist() == [found.count(row) for row in range(len(texts))]
