"""The ids are those of `tokenizers`, the library that the models were trained with."""

import os
from pathlib import Path

import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import BertWordPieceTokenizer, Tokenizer

from mlcore.features.pretrained.supported import SMALL_FILES, text_model
from mlcore.features.pretrained.wordpiece import WordPiece
from tests.encoders import AWKWARD_TEXTS, TOKENS, write_bert

ROOT = Path(__file__).parents[3]


def comparison(folder, reference, most):
    files = {name: (folder / name).read_bytes() for name in SMALL_FILES if (folder / name).exists()}
    tokenizer = WordPiece(text_model(files).vocabulary)
    ours = tf.function(lambda texts: tokenizer(texts, most), [tf.TensorSpec([None], tf.string)], autograph=False)
    reference.no_padding()
    reference.enable_truncation(most)

    def compare(texts):
        found = [row[row >= 0].tolist() for row in ours(texts).numpy()]
        assert found == [reference.encode(text).ids for text in texts]

    return compare


@pytest.mark.parametrize("lowercase", [True, False])
def test_any_text_gets_the_reference_ids(tmp_path, lowercase):
    reference = BertWordPieceTokenizer.from_file(
        str(write_bert(tmp_path, lowercase) / "vocab.txt"), lowercase=lowercase
    )
    if lowercase:
        reference.save(str(tmp_path / "tokenizer.json"))
    compare = comparison(tmp_path, reference, 128)
    compare(AWKWARD_TEXTS)
    compare([""])

    @settings(max_examples=40, deadline=None, derandomize=True, database=None)
    @given(st.lists(st.lists(st.text(max_size=3) | st.sampled_from([*TOKENS, " "])).map("".join), max_size=5))
    def holds(texts):
        compare(texts)

    holds()


@pytest.mark.integration
@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-cased"])
def test_real_vocabularies_give_the_reference_ids(name):
    """On all of Banking77 too, if MLCORE_DATA names a folder that has it."""
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(name, allow_patterns=list(SMALL_FILES)))
    files = [ROOT / "dags/data/intents/messages.csv"]
    if data := os.environ.get("MLCORE_DATA"):
        files += Path(data).glob("banking77/*.csv")
    texts = [text for file in files for text in pd.read_csv(file).text]
    comparison(folder, Tokenizer.from_file(str(folder / "tokenizer.json")), 128)(texts + AWKWARD_TEXTS)
