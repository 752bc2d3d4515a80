import numpy as np
import pytest

from spark_cmdi.core import arrays


@pytest.mark.parametrize("collide", [0, 2**62 - 1, 2**63 - 1 - 7 * 2**30])
def test_distinct_rows_get_one_order_whatever_the_repeats_and_collisions(monkeypatch, collide):
    hash_rows, rng = arrays.hash_rows, np.random.default_rng(0)
    monkeypatch.setattr(arrays, "hash_rows", lambda words: hash_rows(words) | collide)
    distinct, orders = np.unique(rng.integers(-9, 9, (300, 2)), axis=0), []
    for repeats in (0, 50, 3000):
        words = rng.permutation(np.concatenate([distinct, rng.choice(distinct, repeats)]))
        first, number = arrays.sorted_distinct_rows(words)
        assert np.array_equal(words[first][number], words)
        orders.append(words[first].tolist())
    assert orders[0] == orders[1] == orders[2]
    assert sorted(orders[0]) == distinct.tolist()


def test_greatest_takes_the_last_of_equals():
    assert arrays.greatest(np.array([1.0, 5, 1, -2, 3]), np.array([0, 1, 0, 2, 1], np.int32), 3).tolist() == [2, 1, 3]


@pytest.mark.parametrize("size", [0, 1, 7, arrays.FEW, arrays.FEW + 1, 2000])
@pytest.mark.parametrize("spread", [3, 2**62])
def test_unique_is_numpys(size, spread):
    values = np.random.default_rng(size).integers(-spread, spread, size // 2 + 1).repeat(2)[:size][::-1]
    for got, expected in zip(arrays.unique(values), np.unique(values, return_inverse=True), strict=True):
        assert got.tolist() == expected.tolist()


@pytest.mark.parametrize("size", [1, 2, 6, 101])
def test_quantile_is_numpys(size):
    values, shares = np.random.default_rng(size).normal(size=size), (0, 0.5, 0.8, 0.95, 1)
    assert [arrays.quantile(values, share) for share in shares] == pytest.approx(np.quantile(values, shares))
