"""Fuzzes each parser with atheris. Stops at the first fault, and saves the input that caused it."""

import argparse
import multiprocessing
import random
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from tests.fuzz import TARGETS
from tests.fuzz.mutations import mutated

_KEPT = Path(__file__).parents[2] / ".cache" / "fuzz"


def fuzz(name, seconds, scratch):
    """Fuzz one target. libFuzzer ends the process, so this never returns."""
    import atheris

    tempfile.tempdir = scratch
    with atheris.instrument_imports(include=["pabal", "jwt"]):
        target = import_module(f"tests.fuzz.{name}")
    corpus = _KEPT / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)

    def mutate(data, max_size, seed):
        rng = random.Random(seed)
        if target.CODEC and rng.random() < 0.7:
            return mutated(data, rng, target.CODEC)[:max_size]
        return atheris.Mutate(data, max_size)

    def check(data):
        try:
            target.check(data)
        except Exception:
            # libFuzzer saves it only as the process exits, a step that a forked child leaves out.
            (saved := _KEPT / f"{name}-fault").write_bytes(data)
            print(f"The input is saved as {saved}", file=sys.stderr)
            raise

    limits = [f"-max_total_time={seconds}", "-max_len=16384", "-timeout=10", "-rss_limit_mb=1024"]
    options = [*limits, f"-artifact_prefix={corpus}-", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([name, *options, str(corpus)], check, custom_mutator=mutate)
    atheris.Fuzz()


def replay(name, file):
    # Not at the top, since atheris instruments only what has not been imported yet.
    from tests.fuzz.database import closing_scratch_stores

    with closing_scratch_stores():
        is_accepted = import_module(f"tests.fuzz.{name}").check(file.read_bytes())
    print("accepted" if is_accepted else "refused")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("target", nargs="?", choices=TARGETS, help="all of them by default")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--replay", type=Path, help="a saved input, to give to the target once")
    given = parser.parse_args()
    if given.replay:
        if not given.target:
            parser.error("--replay needs a target")
        replay(given.target, given.replay)
        return
    for name in [given.target] if given.target else TARGETS:
        print(f"Fuzzing {name} for {given.seconds} s", flush=True)
        with tempfile.TemporaryDirectory(prefix="pabal-fuzz-") as scratch:
            fork = multiprocessing.get_context("fork")
            child = fork.Process(target=fuzz, args=(name, given.seconds, scratch))
            child.start()
            child.join()
        if child.exitcode:
            sys.exit(1)


main()
