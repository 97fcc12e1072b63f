"""Running only a seeded sample of each crossing: one check, for many parts, back ends or types.

The seed is the commit's tree, so a commit always gets the same sample, and the next one gets another.
"""

import collections
import math
import random
import subprocess

import pytest

ONE_IN = 8


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every case of every crossing")
    parser.addoption("--by-file", action="store_true", help="take each file as a crossing, for a second JAX")
    parser.addoption("--sample", metavar="SEED", help="the seed of the sample; by default the commit's tree")


def seed_of(config):
    """None if nothing is to be left out, as when tests are asked for by name."""
    if config.option.all or config.option.keyword or any("::" in argument for argument in config.args):
        return None
    tree = subprocess.run("git rev-parse HEAD^{tree}", shell=True, capture_output=True, cwd=config.rootpath)
    return config.option.sample or tree.stdout[:8].decode() or "0"


def sampled(crossings, seed):
    """Of each crossing's cases, one in `ONE_IN`, and at least one."""
    return [
        case
        for name, cases in crossings.items()
        for case in random.Random(f"{seed} {name}").sample(cases, math.ceil(len(cases) / ONE_IN))
    ]


@pytest.hookimpl(trylast=True)  # After `-m`, so that the sample is of the tests that it has kept.
def pytest_collection_modifyitems(config, items):
    if (seed := seed_of(config)) is None:
        return
    crossings = collections.defaultdict(list)
    for item in items:
        if config.option.by_file:
            crossings[item.nodeid.partition("::")[0]].append(item)
        elif mark := item.get_closest_marker("crossing"):
            crossings[mark.args[0] if mark.args else item.nodeid.partition("[")[0]].append(item)
    left_out = {case for cases in crossings.values() for case in cases} - set(sampled(crossings, seed))
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_terminal_summary(terminalreporter, config):
    if seed := seed_of(config):
        terminalreporter.write_line(
            f"The crossings were sampled with --sample {seed}; --all runs them whole."
        )
