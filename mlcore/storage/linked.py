"""Files that a table's cells name. There may be many, and each may be a request to a bucket."""

from mlcore.config.stores import bucket_scheme
from mlcore.storage import Entry, locate

_LONGEST_NAME, _LONGEST_PATH = 255, 1024


def entry_of(address: str) -> Entry | None:
    """None also for a text that cannot be the address of a file."""
    content = address.encode()
    if len(content) > _LONGEST_PATH or max(map(len, content.split(b"/"))) > _LONGEST_NAME or b"\0" in content:
        return None
    return locate(address).stat() if address.startswith("/") or bucket_scheme(address) else None
