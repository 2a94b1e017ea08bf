"""The log of the decisions that are made while a file is read."""

import os
from dataclasses import dataclass, field
from pathlib import Path

#: Warnings are attributed to the first caller outside this directory.
INTERNAL_FILE_PREFIXES = (f"{Path(__file__).parent}{os.sep}",)


@dataclass
class ReadLog:
    """Messages about one file, in the order of the decisions."""

    #: All messages, which become `TableFile.notes`.
    notes: list[str] = field(default_factory=list)
    #: The messages that report discarded lines, for which `read_table` emits warnings.
    skip_notes: list[str] = field(default_factory=list)

    def add_note(self, message: str) -> None:
        """Record a decision that discards no content."""
        self.notes.append(message)

    def add_skip_note(self, message: str) -> None:
        """Record that lines with content were discarded."""
        self.notes.append(message)
        self.skip_notes.append(message)
