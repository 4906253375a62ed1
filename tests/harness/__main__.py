"""`python -m harness [RULE ...]` runs all members, for these rules or for every one."""

import os
import sys
from collections import Counter

from harness.running import rule_names, run_rule

_COLUMNS = ("members", "rejected", "fired", "failed", "seconds")
_SHOWN = 3  # faults of a rule


def print_row(name, cells):
    print(f"{name:32}", *(f"{cells[column]:>8}" for column in _COLUMNS), flush=True)


def cpu_seconds():
    return sum(os.times()[:4])  # of this process and its children


def main(rules):
    totals, clean = Counter(), True
    print_row("rule", dict(zip(_COLUMNS, _COLUMNS)))
    for rule in rules:
        start = cpu_seconds()
        counts, faults = run_rule(rule)
        counts["seconds"] = round(cpu_seconds() - start)
        print_row(rule, counts)
        for fault in sorted(faults, key=len)[:_SHOWN]:
            print(f"\n{fault}\n")
        totals += counts
        clean = clean and not faults
    print_row("total", totals)
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or rule_names()))
