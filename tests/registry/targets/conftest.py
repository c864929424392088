from tests.registry.conftest import nights, nights_in_bucket, nights_in_store
from tests.stores import bucket, emulator, store, tmpfs

__all__ = ["bucket", "emulator", "nights", "nights_in_bucket", "nights_in_store", "store", "tmpfs"]
