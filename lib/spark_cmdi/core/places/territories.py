"""Territories: connected, compact sets of patches that weigh about the same.

1. The patches are cut in two again and again, along water where the weights allow it.
2. Each two neighbours draw their border anew, around their centres and at the same weights, in several passes.
3. Districts of a few territories go through both steps again, and the better result is kept.
4. What imbalance is left flows across the borders, by the least amounts that remove it.

The territories of a previous run take the place of the first three steps.
"""

from typing import NamedTuple, Self

import numpy as np

from spark_cmdi.core.arrays import greatest, group_by, invert, owners, unique
from spark_cmdi.core.forest import groups
from spark_cmdi.core.jit import Array
from spark_cmdi.core.places.moves import paths, subgraph, sweep, take
from spark_cmdi.core.places.patches import Patches

POLES = 5  # A cut is sought between each two of so many patches.
SLACK = 0.7  # The share of the tolerance that may be spent on following water.
FIRST_PASSES, MORE_PASSES = 1, 4
DISTRICTS = 5, 10, 20  # So many territories are made again at once, with no heed to water in the first step,
REWORKED = 7.0  # until that has been done to this many times the patches,
MOST_REWORKED = 2**18  # or to so many. Among hundreds of territories, good and bad luck even out.
ROUGHLY = 0.03  # The share of a territory's weight by which a border that is drawn anew may miss.
DETOUR = 1.5  # A path through patches counts as straight if it is at most this much longer than the straight line.
# A crossing of water adds this many times the width of the patches at hand to a path, taking them to be of the
# usual size. So the wide territories of sparse ground, which is full of gaps, heed water less than their shape.
TOLL = 1.25
STARTS = 3.0, 3.0, 0.0  # The first step is made with each of these tolls, and the best after FIRST_PASSES is kept.
SHORE = 0.95  # A border that runs through water for this share of its length is left as it is.
FERRY = 6.0  # How much more it costs to move weight across water.
FLOW_ROUNDS = 80
MOST_MOVED = 0.25  # If more of the weight than this must change hands, the previous territories are not worth keeping.


class Land(NamedTuple):
    graph: Patches
    x: Array
    rows: Array  # float64. They decide the centres.
    weight: Array
    whole: bool  # Whether each territory must be in one piece.


class _Pair(NamedTuple):
    """Two neighbouring territories. `taken` marks the second, and `key` is low where its centre is the nearer."""

    patches: Array
    graph: Patches
    weight: Array
    taken: Array
    key: Array
    first: int  # The patch at the centre of the second, and that of the other.
    last: int


def imbalance(land: Land, label: Array) -> float:
    """The largest share by which a territory's weight differs from the mean."""
    loads = np.bincount(label, land.weight)
    return float(np.abs(loads / loads.mean() - 1).max())


def territories(land: Land, count: int, tolerance: float, previous: Array | None = None) -> Array:
    """The territory of each patch. `previous` has their earlier ones, or -1. The caller must check the `imbalance`."""
    if previous is not None and (previous >= 0).any():
        plan = _Plan(land, count, tolerance)
        plan.inherit(previous)
        near = np.abs(plan.loads - plan.mean).sum() / 2 <= MOST_MOVED * land.weight.sum()
        if near and imbalance(land, label := plan.level()) <= tolerance:
            return label
    plans = [_Plan(land, count, tolerance, seed).started(toll) for seed, toll in enumerate(STARTS)]
    plan = min(plans, key=lambda plan: plan.spreads().sum())
    plan.rework()
    plan.improve(MORE_PASSES)
    return plan.level()


class _Plan:
    """The patches of each territory, as they are improved."""

    def __init__(self, land: Land, count: int, tolerance: float, seed: int = 0) -> None:
        self.land, self.count, self.tolerance, self.mean = land, count, tolerance, land.weight.sum() / count
        self.members: list[Array] = []
        self._place, self._src = np.full(len(land.x), -1, np.int32), owners(land.graph.indptr)
        self._spacing = float(np.median(land.graph.length)) if len(land.x) > 1 else 0.0
        self._random = np.random.default_rng(seed)

    @property
    def label(self) -> Array:
        label = np.empty(len(self.land.x), np.int64)
        label[np.concatenate(self.members)] = np.repeat(np.arange(len(self.members)), list(map(len, self.members)))
        return label

    @property
    def loads(self) -> Array:
        return np.bincount(self.label, self.land.weight)

    def neighbours(self) -> tuple[Array, Array, Array]:
        """Each two territories that touch, once, and the share of their border that runs through water."""
        label, graph = self.label, self.land.graph
        one, other = label[self._src], label[graph.indices]
        pairs, pair = unique((one * self.count + other)[one < other])
        return pairs // self.count, pairs % self.count, np.bincount(pair, graph.water[one < other]) / np.bincount(pair)

    def _distances(self, graph: Patches, x: Array, centre: Array, start: int, toll: float) -> Array:
        """From a centre near the patch `start`: in a straight line, unless the way leads across or around water."""
        straight = np.sqrt(np.einsum("ij,ij->i", x - centre, x - centre))
        if not (self.land.whole and toll):
            return straight
        return np.maximum(straight, paths(graph, np.array([start]), toll * self._spacing * np.sqrt(len(x)))[0] / DETOUR)

    def divide(self, patches: Array, count: int, toll: float) -> list[Array]:
        """`count` territories of these patches, by the cuts that sever least land for what they split off."""
        if count == 1:
            return [patches]
        graph, x, weight = subgraph(self.land.graph, patches, self._place), self.land.x[patches], self.land.weight
        weight, src = weight[patches] + 1e-12 * self.mean, owners(graph.indptr)
        poles = self._random.choice(len(x), min(POLES, len(x)), replace=False, p=weight / weight.sum())
        fields = [self._distances(graph, x, x[pole], pole, toll) for pole in poles]
        ends = [(a, b) for a in range(len(poles)) for b in range(a)]
        steps = [self._steps(graph, fields[a] - fields[b], poles[a], poles[b]) for a, b in ends]
        cuts = [self._best_cut(step, weight, src, graph, count) for step in steps]
        best = int(np.argmin([cost for cost, _, _ in cuts]))
        taken, share = steps[best] <= cuts[best][1], cuts[best][2]
        return self.divide(patches[taken], share, toll) + self.divide(patches[~taken], count - share, toll)

    def _steps(self, graph: Patches, key: Array, first: int, last: int) -> Array:
        """Numbers that rise with the key. The patches may be cut in two after any but the greatest."""
        return sweep(graph, key, first, last) if self.land.whole else invert(np.argsort(key, kind="stable"))

    def _best_cut(self, step: Array, weight: Array, src: Array, graph: Patches, count: int) -> tuple[float, int, int]:
        """The cost of the best cut, the step before it, and how many of the territories lie before it."""
        severed = np.bincount(
            step[src], np.sign(step[graph.indices] - step[src]) * (1.01 - graph.water), step.max() + 1
        )
        before, size, total = np.bincount(step, weight).cumsum()[:-1], np.bincount(step).cumsum()[:-1], weight.sum()
        share = np.rint(before / total * count).clip((count - len(step) + size).clip(1), size.clip(max=count - 1))
        off = np.maximum(abs(before / share / self.mean - 1), abs((total - before) / (count - share) / self.mean - 1))
        uneven = abs(before / total * count - share) / np.minimum(share, count - share)
        # A cut that spends some of the tolerance must be far better than an even one, as it is along water.
        # One that spends more is the last resort.
        factor = 1 + np.minimum(100 * uneven, 2) + 1e7 * np.minimum(off - SLACK * self.tolerance, uneven).clip(0)
        cost = factor * (severed.cumsum()[:-1].clip(0) + 0.01) / np.minimum(share, count - share) ** 0.7
        best = int(cost.argmin())
        return cost[best], best, int(share[best])

    def _from_centre(self, graph: Patches, patches: Array, side: Array) -> tuple[Array, int]:
        """Each patch's distance from the centre of those at the places `side`, and the one of these nearest to it."""
        x, rows = self.land.x[patches] - self.land.x[patches[0]], self.land.rows[patches[side]] + 1e-9
        centre = (rows[:, None] * x[side]).sum(axis=0) / rows.sum()
        start = side[((x[side] - centre) ** 2).sum(axis=1).argmin()]
        return self._distances(graph, x, centre, start, TOLL), start

    def spreads(self) -> Array:
        """For each territory, the sum of its rows' distances from its centre."""
        graphs = ((subgraph(self.land.graph, part, self._place), part) for part in self.members)
        return np.array([(self._from_centre(g, p, np.arange(len(p)))[0] * self.land.rows[p]).sum() for g, p in graphs])

    def started(self, toll: float) -> Self:
        self.members = self.divide(np.arange(len(self.land.x)), self.count, toll)
        self.improve(FIRST_PASSES)
        return self

    def rework(self) -> None:
        """Make a few neighbouring territories again, and keep them if they are more compact. The wide ones at the
        edge of a city decide the total, so they are chosen most often.
        """
        spreads, done, land = self.spreads() + 1e-300, 0, self.land
        while done < min(REWORKED * len(land.x), MOST_REWORKED) and self.count > 2:
            (one, other, _), district = self.neighbours(), [self._random.choice(self.count, p=spreads / spreads.sum())]
            for _ in range(min(int(self._random.choice(DISTRICTS)), self.count) - 1):
                near = np.setdiff1d(np.append(one[np.isin(other, district)], other[np.isin(one, district)]), district)
                district.append(self._random.choice(near, p=spreads[near] / spreads[near].sum()))
            patches = np.concatenate([self.members[index] for index in district])
            graph = subgraph(land.graph, patches, self._place)
            part = Land(graph, land.x[patches], land.rows[patches], land.weight[patches], land.whole)
            plan, done = _Plan(part, len(district), self.tolerance, done + len(STARTS)), done + len(patches)
            plan.mean, plan._spacing = self.mean, self._spacing
            better, bound = plan.started(0.0).spreads(), max(SLACK * self.tolerance, ROUGHLY) * self.mean
            if better.sum() < spreads[district].sum() and abs(plan.loads - self.mean).max() <= bound:
                spreads[district] = better + 1e-300
                for index, members in zip(district, plan.members, strict=True):
                    self.members[index] = patches[members]

    def _pair(self, one: int, other: int) -> _Pair:
        patches = np.concatenate([self.members[one], self.members[other]])
        graph = subgraph(self.land.graph, patches, self._place)
        taken = np.arange(len(patches)) >= len(self.members[one])
        (near, first), (far, last) = (self._from_centre(graph, patches, np.flatnonzero(s)) for s in (taken, ~taken))
        key = near.clip(max=1e150) ** 2 - far.clip(max=1e150) ** 2  # The two may no longer touch.
        return _Pair(patches, graph, self.land.weight[patches], taken, key, first, last)

    def improve(self, passes: int) -> None:
        slack = SLACK * min(self.tolerance, 1)
        targets = self.loads.clip(self.mean * (1 - slack), self.mean * (1 + slack))
        for _ in range(passes):
            one, other, water = self.neighbours()
            for a, b in zip(one[water < SHORE], other[water < SHORE], strict=True):
                self._redraw(a, b, targets[b] / (targets[a] + targets[b]))

    def _redraw(self, one: int, other: int, share: float) -> None:
        """Draw the border between two territories anew, so that `other` has this share of their weight."""
        pair = self._pair(one, other)
        step, wanted = self._steps(pair.graph, pair.key, pair.first, pair.last), share * pair.weight.sum()
        if step.min() < 0:  # Since the pass began, others have come between them.
            return
        missed = abs(np.bincount(step, pair.weight).cumsum()[:-1] - wanted)
        if missed.min() <= max(abs(pair.weight[pair.taken].sum() - wanted), ROUGHLY * self.mean):
            taken = step <= missed.argmin()
            self.members[one], self.members[other] = pair.patches[~taken], pair.patches[taken]

    def inherit(self, previous: Array) -> None:
        """Start from the heaviest piece of each of the heaviest previous territories. The rest joins the nearest."""
        graph, size, weight = self.land.graph, len(previous), self.land.weight + 1e-12 * self.mean
        same = previous[self._src] == previous[graph.indices]
        numbers, old = unique(previous)
        piece = groups(self._src[same], graph.indices[same], size) if self.land.whole else old
        piece_weight = np.bincount(piece, weight)[piece] * (previous >= 0)
        main = greatest(piece_weight, old, len(numbers))[numbers >= 0]
        main = main[np.argsort(-piece_weight[main], kind="stable")[: self.count]]
        origin = paths(
            graph, np.flatnonzero(np.isin(piece, piece[main])), TOLL * self._spacing * np.sqrt(size / self.count)
        )[1]
        starts, members = group_by(unique(previous[origin])[1], len(main))
        self.members = np.split(members.astype(np.int64), starts[1:-1])
        while len(self.members) < self.count:
            loads = [weight[part].sum() * (len(part) > 1) for part in self.members]
            self.members += self.divide(self.members.pop(int(np.argmax(loads))), 2, TOLL)

    def level(self) -> Array:
        """Move weight across borders until all are within the tolerance. Returns the most even labels that it saw."""
        best, least, stuck = self.label, np.inf, dict[tuple[int, int], float]()
        grain = float(np.median(self.land.weight)) / self.mean
        for turn in range(FLOW_ROUNDS):
            if (worst := imbalance(self.land, label := self.label)) < least:
                best, least = label, worst
            if least <= self.tolerance:
                break
            one, other, water = self.neighbours()
            src, dst = np.append(one, other), np.append(other, one)
            cost = np.tile(1 + FERRY * water, 2) * [stuck.get(pair, 1) for pair in zip(src, dst, strict=True)]
            # Patches move whole, so the aim lies inside the tolerance, and further with each round that has missed it.
            aim = max(self.tolerance - grain * (1 + turn / 2), 0)
            flow = _least_flow(self.loads / self.mean - 1, src, dst, cost, aim) * self.mean
            for e in np.flatnonzero(flow > 1e-9 * self.mean):
                patches, graph, weight, taken, key, *_ = self._pair(src[e], dst[e])
                moved = take(graph, taken, key, weight, flow[e], self.land.whole)
                self.members[src[e]], self.members[dst[e]] = patches[~taken], patches[taken]
                if abs(moved - flow[e]) > max(flow[e] / 2, grain * self.mean / 2):
                    stuck[src[e], dst[e]] = 2 + stuck.get((src[e], dst[e]), 1)
        return best


def _least_flow(excess: Array, src: Array, dst: Array, cost: Array, aim: float) -> Array:
    """The cheapest flows along the edges after which every excess is within `aim` of zero."""
    from scipy import sparse
    from scipy.optimize import Bounds, LinearConstraint, milp

    edges = np.tile(np.arange(len(src)), 2)
    gained = sparse.csr_array((np.repeat([-1.0, 1.0], len(src)), (np.append(src, dst), edges)))
    bounds = LinearConstraint(gained, -excess - aim - 1e-9, -excess + aim + 1e-9)
    return milp(cost, constraints=bounds, bounds=Bounds(0, np.inf)).x
