"""A table written in any supported form reads back the same, and its rows stay in their splits."""

import datetime as dt
import tempfile
from unittest import mock

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from mlcore.data.columns.declared import BUCKET
from mlcore.data.readers import rows as limits
from tests.data.readers import forms
from tests.data.readers.reading import read, saved

FEATURES = {"x": "number", "code": "category", "note": "text", "when": "timestamp"}
NUMBERS = st.floats(allow_nan=False, allow_infinity=False, width=32)
WORDS = st.text(",;\t|\"\n' abé€ß07-", max_size=8).map(lambda text: f"k{text}.")
MOMENTS = st.datetimes(dt.datetime(1950, 1, 1), dt.datetime(2100, 1, 1), timezones=st.just(dt.UTC))
CELLS = {"y": NUMBERS, "x": st.none() | NUMBERS, "code": st.none() | WORDS, "note": WORDS, "when": st.none() | MOMENTS}
TABLES = st.lists(st.fixed_dictionaries(CELLS), min_size=1, max_size=8)
CSV_FORMS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "line_end": st.sampled_from(["\n", "\r\n"]),
        "quote_all": st.booleans(),
        "decimal": st.sampled_from(".,"),
        "missing": st.sampled_from(["", "NA", "null", "?", "#N/A"]),
        "title": st.booleans(),
        "pad": st.booleans(),
    }
)
CODECS = st.sampled_from([None, "gzip", "zstd"])
BLOCKS = st.sampled_from([61, 1 << 20])


def check(rows, content, name, block):
    with tempfile.TemporaryDirectory() as folder:
        clean = read(saved(folder, forms.parquet(rows), "clean.parquet"), FEATURES, split={"test": 0.2})
        with mock.patch.multiple(limits, BLOCK_BYTES=block, PIECE_BYTES=3 * block):
            found = read(saved(folder, content, name), FEATURES, split={"test": 0.2})
    assert found.rows == rows
    assert found[BUCKET] == clean[BUCKET]


@seed(7)
@settings(max_examples=80, deadline=None, database=None)
@given(
    TABLES,
    CSV_FORMS,
    st.permutations(list(CELLS)),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    CODECS,
    BLOCKS,
)
def test_delimited_text_reads_back_the_same(rows, form, order, encoding, codec, block):
    text = forms.delimited([{name: row[name] for name in order} for row in rows], **form)
    check(rows, forms.compressed(text.encode(encoding), codec), "rows.csv", block)


@seed(7)
@settings(max_examples=40, deadline=None, database=None)
@given(TABLES, st.sampled_from([forms.json_lines, forms.parquet, forms.tfrecords]), CODECS, BLOCKS)
def test_other_formats_read_back_the_same_whatever_the_file_is_called(rows, write, codec, block):
    check(rows, forms.compressed(write(rows), codec), "part-00000", block)
