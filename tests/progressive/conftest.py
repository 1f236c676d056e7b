"""Runs to start from. Each fixture gives the trained `Solo` and its folder."""

import pytest
from inprocess import Solo, saved
from transfer import LAMP, MATCH, TINY


@pytest.fixture(scope="session")
def match(tmp_path_factory):
    solo = Solo(MATCH, 1000, learning_rate=0.01).train()
    return solo, saved(solo, tmp_path_factory.mktemp("sources") / "match")


@pytest.fixture(scope="session")
def expert(tmp_path_factory):
    solo = Solo(MATCH, 10_000, learning_rate=0.01).train()
    assert solo.score() > 9
    return solo, saved(solo, tmp_path_factory.mktemp("sources") / "expert")


@pytest.fixture(scope="session")
def lamp(tmp_path_factory):
    solo = Solo(LAMP, 64, **TINY).train()
    return solo, saved(solo, tmp_path_factory.mktemp("sources") / "lamp")
