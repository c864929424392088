"""A column type in one module: colours such as #ff8800, which reach the model as their red, green and blue."""

import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from mlcore.data.columns.cells import NO_TEXT, as_text, blanked
from mlcore.data.columns.tensors import ColumnTensors, Encoding, describe_numbers, refusing
from mlcore.data.columns.values import ColumnValues, Converted, Guess, lost

COLOUR = "^#[0-9a-f]{6}$"


class ColourValues(ColumnValues):
    measure = "redness"

    def parse(self, column, source):
        text = pc.ascii_lower(blanked(as_text(source), self.file.markers))
        colours = pc.if_else(pc.match_substring_regex(text, COLOUR), text, NO_TEXT)
        return Converted(colours, lost(text, colours), "is no colour. Write it as #rrggbb.")

    @staticmethod
    def measured(values):
        return pa.array([each and int(each[1:3], 16) for each in values.to_pylist()], pa.int64())

    @staticmethod
    def recognise(column):
        fits = pc.all(pc.match_substring_regex(pc.ascii_lower(column.present), COLOUR)).as_py()
        return Guess(column.name, "colour", column.text) if fits else None


class Channels(Encoding):
    def outputs(self, inputs):
        colours = tf.stack([inputs[name] for name in self.features], axis=1)
        characters = tf.io.decode_raw(colours, tf.uint8, fixed_length=7)
        highs = tf.cast(tf.reshape(characters, [-1, len(self.features), 7])[..., 1::2], tf.float32)
        return {
            "channels": tf.reshape(tf.where(highs > 96, highs - 87, highs - 48) / 4 - 2, [-1, 3 * len(self.features)])
        }

    def describe(self, sample, graph):
        return [describe_numbers("channels", list(self.features), sample)]


class ColourTensors(ColumnTensors):
    encoding = Channels

    def from_text(self, text, spelling):
        text = tf.strings.lower(text)
        return refusing(text, ~tf.strings.regex_full_match(text, f"{COLOUR}|"), "Expected #rrggbb")
