"""A long run: `python -m fuzzing FIRST_SEED COUNT`. With a count of 1 it prints the model and the whole error."""

import os
import sys
import traceback
from collections import Counter

import onnx

from fuzzing.cases import check_seed, random_case


def run_batch(seeds, pipe):
    for seed in seeds:
        try:
            rules = check_seed(seed)
            line = "rejected" if rules is None else " ".join(["ok", *rules])
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            line = f"FAILED {place.name}:{place.lineno} {' '.join(str(error).split())[:160]}"
        print(line, file=pipe, flush=True)


def main(first, count):
    """Each batch is a process of its own, because onnxruntime dies on some graphs."""
    totals, seed, end = Counter(), first, first + count
    while seed < end:
        reader, writer = os.pipe()
        batch = range(seed, min(seed + 500, end))
        if not os.fork():
            run_batch(batch, os.fdopen(writer, "w"))
            os._exit(0)
        os.close(writer)
        with os.fdopen(reader) as lines:
            for line in lines:
                if line.startswith("FAILED"):
                    print(seed, line, end="", flush=True)
                totals.update(line.split()[:1] if line.startswith("FAILED") else line.split())
                seed += 1
        if os.wait()[1]:
            print(seed, "died", flush=True)
            totals["died"] += 1
            seed += 1
    print(", ".join(f"{name} {number}" for name, number in totals.most_common()))
    return bool(totals["FAILED"] or totals["died"])


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    if count == 1:
        model, feeds, options = random_case(first)
        print(onnx.printer.to_text(model), options, [{name: a.shape for name, a in each.items()} for each in feeds])
        check_seed(first)
    else:
        sys.exit(main(first, count))
