"""Carry cluster numbers from one run to the next, by the rows that their clusters share."""

import numpy as np

from spark_cmdi.core.jit import Array

CHANGES = ("persisted", "split", "merged", "appeared", "vanished")
PERSISTED, SPLIT, MERGED, APPEARED, VANISHED = range(len(CHANGES))


def carry_numbers(
    new: Array, old: Array, rows: Array, old_numbers: Array, count: int, next_number: int
) -> tuple[Array, dict[str, Array]]:
    """A number for each of today's `count` clusters, and what changed.

    `rows[i]` of today's rows are in today's cluster `new[i]` and were assigned to the previous run's number `old[i]`.
    Either may be -1, and pairs may repeat. Fresh numbers start at `next_number`; the caller stores
    max(next_number, numbers.max() + 1) for the next run, so that no retired number comes back.

    Two clusters are linked if they share over half the rows of either. The heaviest links pass numbers on. The changes
    have a line for each link (`split` if the previous cluster has several, `merged` if today's has, else `persisted`),
    and one for each cluster without a link, with -1 on its other side.
    """
    span = int(max(old_numbers.max(initial=-1), old.max(initial=-1))) + 2
    pairs, index = np.unique((new.astype(np.int64) + 1) * span + old + 1, return_inverse=True)
    new, old, rows = pairs // span - 1, pairs % span - 1, np.bincount(index, rows).astype(np.int64)
    new_rows, old_rows = np.bincount(new + 1, rows, count + 1)[1:], np.bincount(old + 1, rows, span)[1:]

    order = np.argsort(-rows, kind="stable")
    order = order[(new[order] >= 0) & (old[order] >= 0)]
    order = order[2 * rows[order] > np.minimum(new_rows[new[order]], old_rows[old[order]])]
    new, old, rows = new[order], old[order], rows[order]

    numbers, taken = np.full(count, -1), set()
    for cluster, number in zip(new.tolist(), old.tolist(), strict=True):
        if numbers[cluster] < 0 and number not in taken:
            numbers[cluster] = number
            taken.add(number)
    fresh = numbers < 0
    numbers[fresh] = next_number + np.arange(fresh.sum())

    kept = numbers[new] == old
    split, merged = np.bincount(old)[old] > 1, np.bincount(new)[new] > 1
    change = np.where(split & (kept | fresh[new] | ~merged), SPLIT, np.where(merged, MERGED, PERSISTED))
    appeared, vanished = np.setdiff1d(np.arange(count), new), np.setdiff1d(old_numbers, old)
    changes = {
        "change": [change, np.full(len(appeared), APPEARED), np.full(len(vanished), VANISHED)],
        "previous": [old, np.full(len(appeared), -1), vanished],
        "cluster": [numbers[new], numbers[appeared], np.full(len(vanished), -1)],
        "rows": [rows, new_rows[appeared], old_rows[vanished]],
    }
    return numbers, {name: np.concatenate(parts).astype(np.int64) for name, parts in changes.items()}
