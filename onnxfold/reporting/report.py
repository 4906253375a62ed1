"""What a run did and what it refused, as data."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from folding.errors import Kept, Reason
from folding.graph.ir import Node, label_of
from onnxfold.reporting.arithmetic import Arithmetic
from onnxfold.reporting.causes import own_refusal
from onnxfold.reporting.changes import ChangeGroup
from onnxfold.reporting.explain import RootCause, describe_change, why
from onnxfold.reporting.latency import Latency
from onnxfold.reporting.suggestions import Suggestion
from onnxfold.reporting.tracing import Causes
from onnxfold.version import __version__
from passes.run import Run

if TYPE_CHECKING:
    from onnxfold.checking.verdict import Verdict
    from onnxfold.reporting.precomputing import Precomputed

FORMAT = 1
_OF_CHECK = ("ok", "differs", "summary", "first_divergence", "near_ties")
_ALWAYS_REMARKED = ("Slice", "SliceGradient", "Scatter", "ScatterElements", "ScatterND", "DimScatter")
_SURPRISING = (Reason.INTERNAL_ERROR, Reason.GROWTH)  # even on a node that reads the values of an input


class Status(StrEnum):
    SUCCESS = "SUCCESS"
    NOT_CHANGED = "NOT_CHANGED"


@dataclass(frozen=True, slots=True)
class Remark:
    """One node that was folded or rewritten (SUCCESS), or refused (NOT_CHANGED)."""

    node: str  # its name, or else that of its first output
    op_type: str
    outputs: tuple[str, ...]
    status: Status
    reason: Reason | None  # None for a success
    detail: str
    rule: str | None = None  # for a success: "fold", or the name of the pass or rule
    way_out: str | None = None  # for a refusal: the options that would fold it


@dataclass(frozen=True)
class Report:
    status: Status
    remarks: tuple[Remark, ...]
    ops_before: Mapping[str, int]  # nodes by op type, in subgraphs and functions too; Constant is not counted
    ops_after: Mapping[str, int]
    bytes_before: int
    bytes_after: int
    causes: tuple[RootCause, ...]
    arithmetic: Arithmetic
    latency: Latency | None = None  # only if it was measured
    precomputed: "Precomputed | None" = None
    check: "Verdict | None" = None  # only if the result was checked
    options: Mapping[str, Any] = field(default_factory=dict)  # those that were given, as JSON can hold them
    changes: tuple[ChangeGroup, ...] = ()
    suggestions: tuple[Suggestion, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def nodes_before(self) -> int:
        return sum(self.ops_before.values())

    @property
    def nodes_after(self) -> int:
        return sum(self.ops_after.values())

    def to_dict(self) -> dict[str, Any]:
        """Give the JSON report."""
        totals = ("nodes_before", "nodes_after", "bytes_before", "bytes_after", "ops_before", "ops_after")
        return {
            "format": FORMAT,
            "version": __version__,
            "options": dict(self.options),
            "status": self.status,
            **{name: getattr(self, name) for name in totals},
            "arithmetic": asdict(self.arithmetic),
            "latency": asdict(self.latency) if self.latency else None,
            "precomputed": asdict(self.precomputed) if self.precomputed else None,
            "check": None if self.check is None else {name: getattr(self.check, name) for name in _OF_CHECK},
            "changes": [asdict(group) | {"rules": list(group.rules)} for group in self.changes],
            "suggestions": list(map(asdict, self.suggestions)),
            "warnings": list(self.warnings),
            "causes": [
                {
                    "reason": c.reason,
                    "subject": c.subject,
                    "way_out": c.way_out or None,
                    "alone": c.alone,
                    "nodes": list(c.nodes),
                }
                for c in self.causes
            ],
            "remarks": [
                {name: getattr(remark, name) for name in Remark.__slots__} | {"outputs": list(remark.outputs)}
                for remark in self.remarks
            ],
        }


def successes(run: Run) -> Iterator[tuple[Node, str]]:
    """Yield each node of the input that was changed, with the last rule that did so."""
    return iter({node: rule for node, rule in run.log.changes if node.proto or node.template}.items())


def success_remark(node: Node, rule: str) -> Remark:
    source = node.proto or node.template
    assert source
    outputs = tuple(name for name in source.output if name)
    label = node.name or next(iter(outputs), "")
    return Remark(label, node.operation.op_type, outputs, Status.SUCCESS, None, describe_change(rule), rule)


def refusals(run: Run, causes: Causes) -> Iterator[Remark]:
    """Yield a remark for each node that stays though it needs no input's values, and for each Slice or scatter."""
    if run.log.limit:
        yield Remark(
            run.module.graph.proto.name, "graph", (), Status.NOT_CHANGED, run.log.limit.reason, run.log.limit.detail
        )
    for node, bits in causes.of_node.items():
        always = node.operation.op_type in _ALWAYS_REMARKED or node.remark
        reason = node.refusal and node.refusal.reason
        surprising = reason in _SURPRISING or (isinstance(node.frozen, Kept) and reason != Reason.EXCLUDED)
        if not always and bits & causes.run_time and not surprising:
            continue
        reason, detail, advice = why(node, causes)
        if always or reason != Reason.BLOCKED_INPUT or own_refusal(node):
            outputs = tuple(value.name for value in node.outputs if value)
            yield Remark(
                label_of(node),
                node.operation.op_type,
                outputs,
                Status.NOT_CHANGED,
                reason,
                detail,
                None,
                advice or None,
            )
