"""The average policy that the trust region is measured from."""

import numpy as np
from inprocess import Solo


def test_the_average_starts_as_a_copy_and_moves_with_every_update():
    solo = Solo("toys:Match-v0", agent="ppo", trust_region=True, optimizer="sgd", average_decay=0.9)
    first = solo.pull("policy")
    np.testing.assert_array_equal(solo.pull_average("policy"), first)
    for _ in range(2):
        solo.push("policy", np.ones((1, first.size), np.float32), 1.0)
    np.testing.assert_allclose(solo.pull_average("policy"), first - 0.29, atol=1e-5)
