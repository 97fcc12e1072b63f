import gc
import weakref

import jax
import pytest

import bib_jax as bib
from bib_jax.numerics.trees import replace


def test_a_changed_copy_is_frozen_and_can_be_freed():
    original = bib.UCB()
    changed = replace(original, noise_scale=2.0)
    assert (original.noise_scale, changed.noise_scale) == (None, 2.0)
    with pytest.raises(AttributeError):
        changed.noise_scale = 3.0
    reference = weakref.ref(changed)
    del changed
    gc.collect()
    assert reference() is None


def test_a_method_is_a_pytree_of_its_own_part():
    gentle, steep = bib.PowerLaw(0.5), bib.PowerLaw(1.0)
    scales = gentle.scale, steep.scale
    assert [jax.tree.leaves(scale) for scale in scales] == [[0.5], [1.0]]
    assert [jax.jit(lambda scale: scale(16.0))(scale) for scale in scales] == [0.5, 0.25]
    assert (gentle.scale == gentle.scale, gentle.scale.__name__) == (True, "scale")
