"""The content of a Flower message, in either direction."""

from dataclasses import dataclass
from typing import Self

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict


@dataclass(frozen=True)
class Parcel:
    letter: bytes = b""
    """A file of the mailbox. Without one, the coordinator only asks for the address."""
    address: str = ""
    """In a reply, the file name of the letters that are for this SuperNode's site."""

    def packed(self) -> RecordDict:
        content = RecordDict({"address": ConfigRecord({"name": self.address})})
        if self.letter:
            # Flower cuts an array into chunks, and would send any other record in one request.
            array = Array(dtype="uint8", shape=(len(self.letter),), stype="bytes", data=self.letter)
            content["letter"] = ArrayRecord({"bytes": array})
        return content

    @classmethod
    def unpacked(cls, content: RecordDict) -> Self:
        """Whatever is missing or of another type is taken as empty."""
        address = content.config_records.get("address", ConfigRecord()).get("name")
        array = content.array_records.get("letter", ArrayRecord()).get("bytes")
        return cls(array.data if array else b"", address if isinstance(address, str) else "")
