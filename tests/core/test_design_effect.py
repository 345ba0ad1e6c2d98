"""What related or weighted rows are worth."""

import numpy as np
import pytest

from skbacon._core.design_effect import design_effect, effective_size

RANDOM = np.random.default_rng(0)
GROUPS = np.arange(4000).repeat(5)


@pytest.mark.parametrize("correlation", [0, 0.3, 1])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_it_is_kishs_for_groups_of_one_size(correlation, shape):
    shared = RANDOM.normal(0, np.sqrt(correlation), (4000, *shape))[GROUPS]
    errors = shared + RANDOM.normal(0, np.sqrt(1 - correlation), shared.shape)
    assert design_effect(errors, GROUPS) == pytest.approx(1 + 4 * correlation, rel=0.05)


def test_weights_are_repeated_rows():
    errors = RANDOM.normal(size=len(GROUPS))
    weights = RANDOM.integers(1, 4, len(GROUPS))
    repeated = design_effect(errors.repeat(weights), GROUPS.repeat(weights))
    assert design_effect(errors, GROUPS, weights) == pytest.approx(repeated)


@pytest.mark.parametrize("errors", [[1.0, -1.0], [0.0, 0.0]])
def test_rows_never_count_for_more_than_independent_ones(errors):
    assert design_effect(np.array(errors), np.array([0, 0])) == 1


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_the_effective_size_ignores_the_scale_of_the_weights(scale):
    assert effective_size(scale * np.array([1, 1, 2])) == pytest.approx(16 / 6)
    assert effective_size(scale * np.array([1, 1, 2]), np.array([1, 1, 2])) == pytest.approx(4)
