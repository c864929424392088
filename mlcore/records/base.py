"""Small typed values, stored as JSON beside the format version that wrote them."""

import json
from typing import Any, ClassVar, Protocol, Self

from pydantic import BaseModel, ConfigDict, ValidationInfo, model_validator

from mlcore.errors import FormatError
from mlcore.records.upgrades import FORMAT_VERSION, upgraded

_STORED_AS = "format_version"


class File(Protocol):
    """Where a record is kept. Every location in a store is one."""

    def read_bytes(self) -> bytes: ...

    def write_bytes(self, content: bytes) -> None: ...

    def create(self, content: bytes) -> bool: ...


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=(), defer_build=True)
    json_indent: ClassVar[int | None] = 1
    """None for a large record that is written often: indenting keeps the `json` module from its C encoder."""

    def to_bytes(self) -> bytes:
        fields = {"format_version": FORMAT_VERSION, **self.model_dump(mode="json")}
        return json.dumps(fields, indent=self.json_indent).encode()

    def write(self, location: File) -> None:
        location.write_bytes(self.to_bytes())

    def create(self, location: File) -> bool:
        """Store the record if nothing is there. False means that another writer came first."""
        return location.create(self.to_bytes())

    @classmethod
    def from_stored(cls, fields: dict[str, Any], version: int) -> Self:
        return cls.model_validate(fields, context={_STORED_AS: version} if version < FORMAT_VERSION else None)

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, given: Any, info: ValidationInfo) -> Any:
        version = info.context and info.context.get(_STORED_AS)
        return upgraded(cls.__name__, given, version) if version and isinstance(given, dict) else given

    @classmethod
    def read(cls, location: File) -> Self:
        content = location.read_bytes()
        try:
            fields = json.loads(content)
            version = fields.pop("format_version")
            if version > FORMAT_VERSION:
                raise FormatError(
                    f"{location} has format version {version}, and this mlcore reads up to {FORMAT_VERSION}. "
                    "Upgrade mlcore."
                )
            return cls.from_stored(fields, version)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise FormatError(f"{location} is damaged ({error}). Restore it from a backup.") from error

    @classmethod
    def read_if_present(cls, location: File) -> Self | None:
        try:
            return cls.read(location)
        except FileNotFoundError:
            return None
