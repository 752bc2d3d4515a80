import math
from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from spark_cmdi import nml
from spark_cmdi.errors import InputError


def by_definition(n):
    """n^n C*_n(m) for m = 0..n in integers: choose the first cluster's members, then label the rest."""
    ways, totals = [1] + [0] * n, [0]
    for _ in range(n):
        ways = [sum(math.comb(i, h) * h**h * ways[i - h] for h in range(1, i + 1)) for i in range(n + 1)]
        totals.append(ways[n])
    return totals


def by_forward_recurrence(n, most):
    """lg C_n(1..most) by the unstable route, with digits to spare."""
    with localcontext(prec=60):
        term, second = Decimal(1), Decimal(0)
        for j in range(1, min(n, 17 * math.isqrt(n))):
            term *= Decimal(n - j) / n
            second += term
        star = [Decimal(1), second]
        for m in range(1, most - 1):
            star.append(star[-2] * (n - m) / m - 2 * star[-1])
        return [float((value / math.factorial(m)).ln() / Decimal(2).ln()) for m, value in enumerate(star, 1)]


@pytest.mark.parametrize("n", [1, 2, 3, 4, 7, 16, 17, 60])
def test_normalizers_equal_the_definition(n):
    totals = by_definition(n)
    exact = [math.log2(Fraction(totals[m], n**n * math.factorial(m))) for m in range(1, n + 1)]
    assert [nml.log2_normalizer(n, m) for m in range(1, n + 1)] == pytest.approx(exact, rel=1e-12, abs=1e-12)
    assert nml.log2_normalizers(n, n) == pytest.approx(exact, rel=1e-12, abs=1e-12)


@pytest.mark.parametrize(("n", "most"), [(10**4, 250), (10**6, 1000), (10**9, 300)])
def test_normalizers_equal_a_high_precision_recurrence(n, most):
    exact = by_forward_recurrence(n, most)
    assert nml.log2_normalizers(n, most) == pytest.approx(exact, rel=1e-11, abs=1e-11)
    for m in (2, 3, most // 2, most):
        assert nml.log2_normalizer(np.int32(n), np.int32(m)) == pytest.approx(exact[m - 1], rel=1e-11)


@pytest.mark.parametrize("n", [300_000, 10**9])
def test_the_two_methods_agree_on_many_clusters(n):
    every = nml.log2_normalizers(n, 300_000)
    for m in (20_000, 299_999, 300_000):
        assert nml.log2_normalizer(n, m) == pytest.approx(every[m - 1], rel=1e-13)


@pytest.mark.parametrize("m", [1, 2, 3, 5])
def test_the_code_is_complete(m):
    vectors = [y for y in product(range(m), repeat=5) if len(set(y)) == m]
    assert sum(2 ** -nml.code_length(y) for y in vectors) / math.factorial(m) == pytest.approx(1)


def test_labels_sizes_and_histograms_agree():
    bits = nml.code_length(list("abacabd"))
    assert bits == nml.code_length([7, -1, 7, 0, 7, -1, 3])
    assert bits == pytest.approx(nml.code_length_of_sizes([1, 3, 0, 2, 1]))
    assert bits == pytest.approx(nml.code_length_of_sizes([3, 2, 1, 9], counts=[1, 1, 2, 0]))
    assert nml.code_length([]) == nml.code_length_of_sizes([1], [10**9]) == 0


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (nml.log2_normalizer, (3, 4)),
        (nml.log2_normalizer, (3.5, 2)),
        (nml.log2_normalizer, (10**13, 2)),
        (nml.log2_normalizers, (3, 0)),
        (nml.code_length, ([[1, 2]],)),
        (nml.code_length, (["a", None],)),
        (nml.code_length_of_sizes, ([2, -1],)),
        (nml.code_length_of_sizes, ([2, 1.5],)),
        (nml.code_length_of_sizes, ([2, 1], [1])),
    ],
)
def test_bad_arguments_are_refused(function, arguments):
    with pytest.raises(InputError):
        function(*arguments)
