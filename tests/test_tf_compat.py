import numpy as np
import pytest
import tensorflow as tf

from a3c_ps.tf_compat import as_array, as_tensor


def test_a_whole_view_goes_back_without_a_copy():
    view = as_array(tf.range(6.0))
    assert not view.flags.writeable
    for whole in (view, view[None][:, 0:6], view.reshape(2, 3)):
        again = as_array(as_tensor(whole, tf.float32))
        assert np.shares_memory(again, view)
        np.testing.assert_array_equal(again, whole, strict=True)


@pytest.mark.parametrize(
    "other", [lambda v: v[1:], lambda v: v[::-1], lambda v: v.reshape(2, 3).T, lambda v: 2 * v]
)
def test_any_other_array_keeps_its_own_values(other):
    array = other(as_array(tf.range(6.0)))
    np.testing.assert_array_equal(as_tensor(array, tf.float32), array)


def test_a_view_of_a_variable_outlasts_its_updates():
    variable = tf.Variable(tf.ones(100))
    view = as_array(variable.read_value())
    variable.assign_add(tf.ones(100))
    assert (view == 1).all()
