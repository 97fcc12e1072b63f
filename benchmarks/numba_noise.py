"""Normal draws in Numba, in a form that LLVM vectorises: the library's own bits and polynomials."""

import math

import numba
import numpy as np
from numba import float32 as f4
from numba import int32 as i4
from numba import uint32 as u4
from numba.core.base import BaseContext
from numba.extending import intrinsic

from bib_jax.numerics import elementary

_LOG, _SINE = (tuple(map(np.float32, terms[::-1])) for terms in (elementary._LOG, elementary._SINE))

# Numba aligns its arrays to 32 bytes. By luck, every 64-byte vector of one would then span two cache lines.
BaseContext.get_preferred_array_alignment = lambda *_: 64

compiled = numba.njit(fastmath={"contract", "nsz", "arcp", "afn"}, error_model="numpy")
inlined = numba.njit(fastmath={"contract", "nsz", "arcp", "afn"}, error_model="numpy", forceinline=True)
unmanaged = numba.njit(fastmath={"contract", "nsz", "arcp", "afn"}, error_model="numpy", _nrt=False)
"""For a function that allocates nothing, and so need count no references."""


def _bitcast(source, target):
    @intrinsic
    def cast(_, x):
        return target(source), lambda context, builder, _, args: builder.bitcast(
            args[0], context.get_value_type(target)
        )

    return cast


_bits_of, _float_of = _bitcast(f4, u4), _bitcast(u4, f4)


@inlined
def _rounds(left, right, a, b, c, d):
    for bits in (a, b, c, d):
        left = u4(left + right)
        right = u4(u4(u4(right << u4(bits)) | u4(right >> u4(32 - bits))) ^ left)
    return left, right


@inlined
def threefry(run, counter):
    keys = (run, u4(0), u4(run ^ u4(0x1BD11BDA)))
    left, right = _rounds(run, counter, 13, 15, 26, 6)
    left, right = _rounds(u4(left + keys[1]), u4(right + keys[2] + u4(1)), 17, 29, 16, 24)
    left, right = _rounds(u4(left + keys[2]), u4(right + keys[0] + u4(2)), 13, 15, 26, 6)
    left, right = _rounds(u4(left + keys[0]), u4(right + keys[1] + u4(3)), 17, 29, 16, 24)
    left, right = _rounds(u4(left + keys[1]), u4(right + keys[2] + u4(4)), 13, 15, 26, 6)
    return u4(left + keys[2]), u4(right + keys[0] + u4(5))


@inlined
def _polynomial(terms, x):
    total = terms[0]
    for term in terms[1:]:
        total = total * x + term
    return total


@inlined
def _minus_two_log(x, bits):
    word = u4(_bits_of(x) + u4(0x3F800000 - 0x3F3504F3))
    excess = _float_of(u4(u4(word & u4(0x7FFFFF)) + u4(0x3F3504F3))) - f4(1)
    return excess * _polynomial(_LOG, excess) + (f4(i4(word >> u4(23))) - f4(127 + bits)) * f4(
        -2 * math.log(2)
    )


@inlined
def fill_normals(out, first_run, counter):
    for lane in range(len(out)):
        first, second = threefry(u4(first_run + lane), u4(counter))
        angle = f4(i4(second >> u4(8))) * f4(2.0**-24) - f4(0.5 - 2.0**-25)
        radius = np.sqrt(_minus_two_log(f4(i4(first >> u4(1))) + f4(0.5), 31))
        out[lane] = radius * angle * _polynomial(_SINE, angle * angle)


@inlined
def fill_normal_pairs(sines, cosines, scale, first_run, counter):
    for lane in range(len(sines)):
        first, second = threefry(u4(first_run + lane), u4(counter))
        angle = f4(i4(second >> u4(8))) * f4(2.0**-24) - f4(0.5 - 2.0**-25)
        radius = scale * np.sqrt(_minus_two_log(f4(i4(first >> u4(1))) + f4(0.5), 31))
        other = (f4(0.5) - abs(angle)) * (f4(1) if first & u4(1) else f4(-1))
        sines[lane] = radius * angle * _polynomial(_SINE, angle * angle)
        cosines[lane] = radius * other * _polynomial(_SINE, other * other)
