import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

# The tests run on all cores already, where the idle threads of NumPy's matrix products only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# onnxruntime would log each of many thousand sessions in one database that all processes share, and upload it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import cli

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("oracle", "fuzzing")

ROOT = Path(__file__).parents[1]


def pytest_configure(config):
    config.addinivalue_line("markers", "posix: needs links, signals, forks, permissions or resource limits")


def pytest_runtest_setup(item):
    if os.name != "posix" and item.get_closest_marker("posix"):
        pytest.skip("needs a POSIX system")


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def bugs():
    """Any crash of a kernel or a rule fails the test. A test that provokes one takes it out of this list."""
    from oracle import without_bugs

    with without_bugs() as found:
        yield found


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def command(capsys):
    """Run the command in this process."""
    return lambda *words: Ran(cli.main([str(word) for word in words]), *capsys.readouterr())


@pytest.fixture
def process():
    """Run the command as a process of its own, optionally under resource limits."""

    def run(*words, **limits):
        def limit():
            import resource

            for name, value in limits.items():
                resource.setrlimit(getattr(resource, name), (value, value))

        arguments = [sys.executable, ROOT / "cli.py", *words]
        done = subprocess.run(
            arguments, capture_output=True, text=True, timeout=120, preexec_fn=limit if limits else None
        )
        return Ran(done.returncode, done.stdout, done.stderr)

    return run
