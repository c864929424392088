import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from mlcore.data.columns.category.spellings import KnownValues, key_of
from mlcore.serving.export.requests import Respeller


@pytest.mark.parametrize(
    ("known", "given", "meant"),
    [
        (["0", "1"], "true", "1"),
        (["Y", "N", "unsure"], "0", "N"),
        (["true"], "1", "true"),
        (["M", "F"], "0", None),
        (["NO", "SE", "DK"], "false", None),
        (["yes", "no", "Y"], "true", None),
        (["Straße"], "STRASSE", "Straße"),
        (["İzmir"], "izmir", "İzmir"),
        (["Київ"], "КИЇВ", "Київ"),
        (["O'Fallon"], "o\u2019fallon", "O'Fallon"),
        (["m2"], "m²", None),
        (["02116"], "2116", None),
        (["."], "", None),
    ],
)
def test_only_case_width_punctuation_and_booleans_are_spellings(known, given, meant):
    assert KnownValues(known).by_key.get(key_of(given)) == meant


WORDS = st.text("aA\uff21ßsSςΣİiéeｶﾞガ.。10yN:= ", min_size=1, max_size=3)


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(WORDS, min_size=1), min_size=1, max_size=2), st.lists(WORDS))
def test_the_graph_matches_what_python_matches(columns, words):
    known, words = list(map(KnownValues, columns)), [*words, *columns[0], *map(str.upper, columns[0])]
    respelled, is_unknown = Respeller(known)(tf.constant([words] * len(known)))
    for each, texts, flags in zip(known, respelled.numpy(), is_unknown.numpy(), strict=True):
        expected = [word if word in each.values else each.by_key.get(key_of(word), word) for word in words]
        assert [text.decode() for text in texts] == expected
        assert flags.tolist() == [word not in each for word in words]
