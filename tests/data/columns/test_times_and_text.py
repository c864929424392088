import datetime as dt

import numpy as np
import pytest

from mlcore.data.columns.text.tensors import tokens_of
from mlcore.data.columns.timestamp.tensors import NO_TIME, calendar, seconds_from_iso, tf


def test_iso_times_read_as_python_reads_them():
    random = np.random.default_rng(0)
    moments = [
        dt.datetime.fromtimestamp(int(seconds), dt.timezone(dt.timedelta(minutes=int(offset) * 15)))
        for seconds, offset in zip(random.integers(-(2**31), 2**33, 500), random.integers(-48, 56, 500), strict=True)
    ]
    read = seconds_from_iso(tf.constant([moment.isoformat() for moment in moments]))
    assert read.numpy().tolist() == [moment.timestamp() for moment in moments]


def test_parts_of_a_time_may_be_left_out():
    texts = ["2024-02-29", "2024-02-29 00:00", "2024-02-29T00:00:00.250Z", " 2024-02-29T09:00+09 ", ""]
    assert seconds_from_iso(tf.constant(texts)).numpy().tolist() == [1709164800] * 4 + [NO_TIME]


def test_a_time_in_another_form_is_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="01/02/2024"):
        seconds_from_iso(tf.constant(["01/02/2024"]))


def test_the_calendar_has_the_weekday_and_marks_a_missing_time():
    thursday, missing = calendar(tf.constant([1709164800, NO_TIME], tf.int64)).numpy()
    assert thursday[-8:].tolist() == [0, 0, 0, 1, 0, 0, 0, 0]
    assert (missing[-1], np.abs(missing[:-1]).sum()) == (1, 0)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Where's my CARD?", ["where", "s", "my", "card", "?"]),
        ("Café, cafe\u0301 et ÉTÉ", ["cafe", "cafe", "et", "ete"]),
        ("我的卡ATM", ["我", "的", "卡", "atm"]),
        ("ПРИВЕТ\r\nлюди", ["привет", "люди"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("£20", ["£", "20"]),
        ("  ", []),
    ],
)
def test_text_is_split_into_plain_tokens(text, tokens):
    assert [token.decode() for token in tokens_of(tf.constant([text])).values.numpy()] == tokens
