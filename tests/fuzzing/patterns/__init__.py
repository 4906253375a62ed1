"""What random graphs are made of: the idioms of exporters, and the pattern of each rule with its near misses.

Each module here is found by itself. A pattern takes a `Builder`, and adds a few nodes to it.
"""

import pkgutil
from functools import cache
from importlib import import_module

_PATTERNS = []


def pattern(function):
    _PATTERNS.append(function)
    return function


@cache
def all_patterns():
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__package__}.{module.name}")
    return sorted(_PATTERNS, key=lambda function: (function.__module__, function.__name__))
