"""Categories, as strings with one spelling for each."""

import pyarrow as pa
import pyarrow.compute as pc

from mlcore.data.columns.cells import as_text, blanked, content_of
from mlcore.data.columns.declared import TRUTH_VALUES, WHOLE_NUMBER, Column
from mlcore.data.columns.values import ColumnValues, Converted, Guess, Sampled, as_id

_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"


class CategoryValues(ColumnValues):
    precedence = 4

    def parse(self, column: Column, source: pa.Array) -> Converted:
        is_label = column.role == "label"
        return Converted(category_text(source, self.file.markers, self.file.label_markers * is_label, is_label))

    @staticmethod
    def are_whole(values: pa.Array) -> bool:
        if len(values) and not values[0].as_py().lstrip("-").isdigit():
            return False
        return pc.all(pc.match_substring_regex(values.unique(), _INTEGER)).as_py() is not False

    @staticmethod
    def recognise(column: Sampled) -> Guess:
        return Guess(column.name, "category", column.text, unfit=as_id(column.distinct, len(column.present)))


def category_text(values: pa.Array, markers: list[str], any_case: list[str], is_label: bool = False) -> pa.Array:
    """`7`, `7.0` and the integer 7 become one value. So do `True` and `true`, but a label keeps its own spelling."""
    text = blanked(as_text(values), markers, any_case)
    content = content_of(text)
    rewrites = [WHOLE_NUMBER] if b".0" in content else []
    if not is_label and any(word in content for word in (b"True", b"TRUE", b"False", b"FALSE")):
        rewrites += TRUTH_VALUES
    for pattern, replacement in rewrites:
        text = pc.replace_substring_regex(text, pattern, replacement)
    # `-999.0` is the category -999, and so is missing if that is.
    return blanked(text, markers) if rewrites else text
