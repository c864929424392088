"""Protocol buffers in text form, such as the schema."""

from typing import Any

from google.protobuf import text_format

from mlcore.storage import locate


def parse_pbtxt_file(file_name: str, message: Any) -> Any:
    """Fill `message` from the file, and return it."""
    return text_format.Parse(locate(file_name).read_bytes().decode(), message)
