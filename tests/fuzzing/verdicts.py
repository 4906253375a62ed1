"""Runs the original, and holds the result's answers to the original's."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np

import oracle
from fuzzing.builder import Rejected
from fuzzing.feeds import names_agree, planted, some_places


class Trial(NamedTuple):
    """Inputs and the original's outputs. `spoiled` marks, for each output, what a planted number reaches."""

    label: str
    feeds: dict
    outputs: list
    spoiled: list | None = None


class Runner:
    """Runs one model on any inputs. It is loaded at the first run, so that a failure to load counts as one to run."""

    def __init__(self, model, **how):
        self.model, self.how, self.session = model, how, None

    def run(self, feeds):
        self.session = self.session or oracle.session(self.model, **self.how)
        return self.session.run(None, feeds)


def run_original(rng, model, feed_sets):
    """The trials that the original accepts. A model that answers differently on a second run is rejected."""
    runner, trials = Runner(model), []
    strict = Runner(oracle.with_checked_sizes(model), arena=False)
    for feeds in feed_sets:
        with suppress(*oracle.RUNTIME_ERRORS):
            label = "plain inputs" if names_agree(model, feeds) else "axes of one name differ"
            trials.append(Trial(label, feeds, runner.run(feeds)))
    trials = [trial for trial in trials if _repeats(strict, trial)]
    if not trials or trials[0].feeds is not feed_sets[0]:
        raise Rejected
    for place in some_places(rng, trials[0].feeds):
        with suppress(*oracle.RUNTIME_ERRORS):
            trial = _planted_trial(runner, trials[0], place, rng.choice([np.nan, np.nan, np.inf, -np.inf]))
            if _repeats(strict, trial):
                trials.append(trial)
    return trials


def _repeats(runner, trial):
    """Tell whether the runner accepts the trial too. Other answers come from memory that was never written."""
    try:
        again = runner.run(trial.feeds)
    except oracle.RUNTIME_ERRORS:
        return False
    if any(_changed(*pair).any() for pair in zip(again, trial.outputs)):
        raise Rejected
    return True


def _planted_trial(runner, clean, place, number):
    """An element is spoiled if any number at the place changes it. One alone may not, as with -inf before a Relu."""
    feeds = planted(clean.feeds, place, number)
    outputs = runner.run(feeds)
    others = [runner.run(planted(clean.feeds, place, other)) for other in (np.nan, np.inf, -np.inf, 1000, -1000)]
    spoiled = [
        np.any([_changed(run[index], output) for run in (clean.outputs, *others)], axis=0)
        for index, output in enumerate(outputs)
    ]
    return Trial(f"{number} in {place[0]}", feeds, outputs, spoiled)


def _changed(got, want):
    """Mark the elements of `want` that `got` does not have. All NaNs count as one number."""
    if got.shape != want.shape:
        return np.ones(want.shape, bool)
    return np.asarray((got != want) & ((got == got) | (want == want)))


def assert_same_answers(case, model, runner=None):
    """With a tolerance of 0 no bit may change, not even in a spoiled element or in the sign of a zero."""
    runner, tolerance = runner or Runner(model), case.tolerance
    for trial in case.trials:
        try:
            outputs = runner.run(trial.feeds)
        except oracle.RUNTIME_ERRORS as error:
            if oracle.runs_by_luck(case.model, trial.feeds, error):
                continue
            why = re.sub(r"\S+\.(cc|h):\d+ [^(]*\(.*?\)", "", str(error).split("Status Message:")[-1])
            raise AssertionError(f"{trial.label}: the result does not run: {why}") from error
        for index, (got, want) in enumerate(zip(outputs, trial.outputs)):
            where = f"{trial.label}: output {model.graph.output[index].name}"
            spoiled = trial.spoiled[index] if trial.spoiled and tolerance else np.zeros(want.shape, bool)
            if trial.spoiled and tolerance and spoiled.all():
                continue  # its shape may be spoiled too
            assert (got.dtype, got.shape) == (want.dtype, want.shape), (
                f"{where} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
            )
            wrong = _wrong(got, want, tolerance, ~spoiled)
            assert not wrong.any(), f"{where} has {got[wrong][:3]} for {want[wrong][:3]}"


def _wrong(got, want, tolerance, compared):
    if want.dtype.kind != "f":
        return (got != want) & compared
    if not tolerance:
        return _changed(got, want) | ((np.signbit(got) != np.signbit(want)) & (want == 0))
    got, want = got.astype("f8"), want.astype("f8")
    scale = np.abs(want[np.isfinite(want) & compared]).max(initial=1)
    return ~np.isclose(got, want, tolerance, tolerance * scale, equal_nan=True) & compared


def assert_same_by_default(case, after):
    """Hold a result, or a runner of one, to the trials without a planted number in a default session."""
    runs = [(trial.feeds, trial.outputs) for trial in case.trials if trial.spoiled is None]
    oracle.assert_same_by_default(case.model, after, runs, case.tolerance)
