"""Run the members of a rule's families in a child process, because onnxruntime dies on some graphs."""

import faulthandler
import gc
import multiprocessing
import random
import traceback
from collections import Counter
from contextlib import suppress

from harness.members import families
from harness.promises import Rejected, expectations, hold
from manual import RULES

_FIRINGS = 5  # a share goes on until the rule has fired so often


def rule_names():
    return sorted({rule.name for rule in RULES} | {"no_op", "repeat", "sources"} | families().keys())


def _work(cases, pipe):
    gc.freeze()  # a collection would copy all the parent's memory
    faulthandler.disable()  # a crash is reported by the parent
    for case in cases:
        try:
            model, runs = expectations(case)
            pipe.send(("accepted", None))
            pipe.send(("held", hold(case, model, runs)))
        except Rejected as refusal:
            pipe.send(("rejected", str(refusal)))
        except Exception as error:
            pipe.send(("failed", "".join(traceback.format_exception_only(error))))


def outcomes(cases):
    """For each case, "held" with the rules that fired, or else "rejected" or "failed" with the reason."""
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(cases):
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(cases[done:], writer))
        child.start()
        writer.close()
        kind = None
        with reader, suppress(EOFError):
            while True:
                kind, detail = reader.recv()
                if kind != "accepted":
                    yield cases[done], kind, detail
                    done += 1
        child.join()
        if done < len(cases):
            yield cases[done], "failed" if kind == "accepted" else "rejected", f"the process died: {child.exitcode}"
            done += 1


def _shuffled(generators):
    """In a seeded order that takes from each family in turn, so that a share has some of the small ones too."""
    places = []
    for generator in generators:
        members = list(generator())
        random.Random(0).shuffle(members)
        places += enumerate(members)
    return [member for _, member in sorted(places, key=lambda place: place[0])]


def run_rule(rule, share=None, firings=_FIRINGS):
    """The counts and the faults, of all members or of a share of about so many."""
    cases = _shuffled(families().get(rule, ()))
    if not cases:
        return Counter(), [f"{rule} has no family in tests/harness/families"]
    counts, faults, rejection = Counter(), [], ""
    while cases and counts["fired"] < firings:
        batch, cases = cases[:share], cases[share or len(cases) :]
        for case, kind, detail in outcomes(batch):
            counts.update(["members", kind])
            if kind == "held":
                counts["fired"] += rule in detail
            elif kind == "failed":
                faults.append(f"({case.inputs}) {{ {case.body} }} at opset {case.opset}\n{detail}")
            else:
                rejection = f"; onnxruntime rejects {counts[kind]} members, such as {case.body}: {detail}"
    if not counts["fired"]:
        faults.append(f"{rule} never fired{rejection}")
    return counts, faults
