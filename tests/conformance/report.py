"""The plan that comes before a run, and the report that follows it."""

import math
import platform
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field

from tests.conformance.cost import Cost
from tests.conformance.findings import Findings
from tests.conformance.trial import Check, Site
from tests.support import MIB

GCS = "https://storage.googleapis.com"
_LINE_MAX = 300

# The look at the bucket, the trial of rights, and the listings of the clean-up.
_OVERHEAD = Cost(objects=1, class_a=10, class_b=3)


def plan(site: Site, checks: Sequence[Check]) -> str:
    cost = sum((check.cost for check in checks), _OVERHEAD + Cost(class_b=len(site.folder.parents)))
    near, far = (cost.dollars(site.bucket, over_internet) for over_internet in (False, True))
    lines = [
        f"Checks:   {', '.join(check.name for check in checks)}",
        f"Service:  {site.direct.url}",
        f"Folder:   {site.folder.url}, which is new, and is deleted at the end",
        f"Writes:   at most {cost.objects} objects and {math.ceil(cost.written / MIB)} MiB",
        f"Reads:    at most {math.ceil(cost.read / MIB)} MiB",
        f"Requests: at most {cost.class_a} of Class A and {cost.class_b} of Class B, unless some must be repeated",
        f"Cost:     up to about ${near:.2f} in the bucket's region, or ${far:.2f} over the internet,"
        f" at list prices for {site.bucket.storage_class}",
    ]
    if days := site.bucket.soft_delete_days:
        keeps = "keeps" if site.bucket.has_all_settings else "may keep"
        lines.append(f"Soft delete {keeps} the deleted objects for {days:g} days. The cost includes that.")
    return "\n".join(lines)


@dataclass
class Report:
    site: Site
    version: str
    findings: list[Findings] = field(default_factory=list)
    ending: str = ""  # why the run stopped early
    leftovers: list[str] = field(default_factory=list)

    @property
    def has_differences(self) -> bool:
        return any(findings.differences for findings in self.findings)

    @property
    def compared(self) -> int:
        return sum(findings.compared for findings in self.findings)

    def __str__(self) -> str:
        lines = [
            "gcscache conformance report",
            f"Daemon:   {self.version}, on Linux {platform.release()} {platform.machine()}",
            f"Service:  {'GCS' if self.site.direct.url == GCS else 'not GCS, but that of --endpoint'}",
            f"Bucket:   {self.site.bucket}",
        ]
        shown: set[str] = set()
        for findings in self.findings:
            lines += ["", *_section(findings, shown)]
            shown |= {what for what in findings.differences if what.startswith(("header", "field"))}
        lines += ["", f"Clean-up: {'; '.join(self.leftovers) or 'nothing is left'}", f"Result:   {self._result()}"]
        # Cut last, or half of a secret would no longer be recognised.
        lines = [self.site.redactor.for_public(line) for line in lines]
        lines = ["".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines]
        return "\n".join(line if len(line) <= _LINE_MAX else line[:_LINE_MAX] + "..." for line in lines)

    def _result(self) -> str:
        differing = [findings.name for findings in self.findings if findings.differences]
        omitted = [findings.name for findings in self.findings if findings.omission]
        result = "nothing was compared"
        if differing:
            result = f"DIFFERENT in {', '.join(differing)}"
        elif self.compared:
            result = f"no difference in {self.compared} comparisons"
        if self.ending:
            return f"{result}; INCOMPLETE: {self.ending}"
        return result + (f"; not run: {', '.join(omitted)}" if omitted else "")


def _section(findings: Findings, shown: set[str]) -> list[str]:
    """A header or field of which an earlier check has shown an example is only named."""
    verdict = "DIFFERENT" if findings.differences else "not run" if findings.omission else "same"
    lines = [f"[{verdict}] {findings.name}: {findings.title}"]
    if findings.compared:
        lines.append(f"  Comparisons: {findings.compared}, of which cache hits: {findings.hits}")
    lines += [f"  {note}" for note in [*findings.notes, *findings.omission.splitlines()]]
    if again := [what for what in findings.differences if what in shown]:
        lines += textwrap.wrap(
            ", ".join(again), 120, initial_indent="  As above: ", subsequent_indent="    ", break_on_hyphens=False
        )
    for what, example in findings.differences.items():
        if what in shown:
            continue
        lines += [
            f"  The {what} differs" + (f", {example.count} times" if example.count > 1 else ""),
            f"    request: {example.request}",
            f"    daemon:  {example.ours}",
            f"    direct:  {example.theirs}",
        ]
    return lines
