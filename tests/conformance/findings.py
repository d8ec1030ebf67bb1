"""What one check has found."""

from dataclasses import dataclass, field


class NotRun(Exception):
    """The bucket or the service is not of the kind that the check needs. The message says how to run it."""


@dataclass
class Example:
    """The first of several differences of one kind."""

    request: str
    ours: str
    theirs: str
    count: int = 0


@dataclass
class Findings:
    name: str
    title: str
    compared: int = 0
    hits: int = 0
    differences: dict[str, Example] = field(default_factory=dict)  # by what differs
    notes: list[str] = field(default_factory=list)
    omission: str = ""  # why the check was not run, or not to its end

    def differ(self, what: str, request: str, ours: object, theirs: object) -> None:
        self.differences.setdefault(what, Example(request, str(ours), str(theirs))).count += 1

    def expect(self, what: str, request: str, ours: object, theirs: object) -> None:
        self.compared += 1
        if ours != theirs:
            self.differ(what, request, ours, theirs)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
