"""Fit the linear model by stochastic dual coordinate ascent (SDCA), as LIBLINEAR does.

The objective is the one that L-BFGS minimizes. Each pair of a row and a label has a dual variable,
and a label's weights are the sum of the rows' features times those. A step takes one row and sets
its dual variables to their best values, which a formula gives, so it needs no learning rate.

Three things bound the time and the memory. The rows are encoded a block at a time. A row keeps only
its largest dual variables, since most labels are far from it. And the result is an average of the
weights over the last pass, which is near the optimum long before the weights themselves are.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch

from scorer.compute.arrays import Array, offsets_of
from scorer.compute.kernels import inlined, kernel, reordering_kernel
from scorer.compute.parallel import ordered_map
from scorer.compute.progress import Show
from scorer.text.encoded import Encoded
from scorer.train.data.dataset import Dataset
from scorer.train.data.preparation import Examples
from scorer.train.networks.linear import FeatureMap, Linear
from scorer.train.networks.linear_columns import LinearColumns
from scorer.train.networks.linear_graph import TINY
from scorer.train.networks.network import Network
from scorer.train.recipes.recipe import Recipe

# An epoch repeats its pass over the rows until it has visited EPOCH_ROWS, up to MOST_PASSES times.
EPOCH_ROWS, MOST_PASSES = 50_000, 4
DUALS_PER_ROW = 32
# The result averages snapshots of the weights. A pass takes at least SNAPSHOTS. It also takes one
# after every `VISITS_PER_SNAPSHOT * features` updates, beside which a snapshot costs little.
SNAPSHOTS, VISITS_PER_SNAPSHOT = 8, 16
# The bias is the weight of a constant feature. A small one keeps it from jumping at each step, but
# penalizes it more, which matters with few rows. So the feature is sqrt(BIAS_ROWS / rows), up to 1.
BIAS_ROWS, MIN_BIAS_FEATURE = 500, 0.3
CHUNK_IDS = 2**17  # About so many ids are turned into features at a time.
BISECTIONS = 8
SCATTER_COST = 8  # Updating a single weight takes as long as updating this many adjacent ones.

Features = tuple[Array, Array, Array, Array]  # Ids and values, and each row's start and stop.
Targets = tuple[Array, Array, Array]  # Each row's labels, their probabilities, and its weight.
Duals = tuple[Array, Array]  # The labels and the values of each row's dual variables.
Chunk = tuple[Array, Targets, Features]  # The array has the rows' positions among all the rows.
Objective = tuple[np.float32, bool, Array]  # `l2`, whether it is a hinge, and the true weights.

ZERO, ONE, TWO, FOUR = map(np.float32, (0, 1, 2, 4))


class DualAscent:
    """Trains a network an epoch at a time, and leaves the averaged weights in it."""

    def __init__(self, network: Network, training: Examples, data: Dataset, recipe: Recipe) -> None:
        assert isinstance(network, Linear | LinearColumns)
        network.prepare(training)
        self.result, self.training, self.data, self.recipe = network, training, data, recipe
        self.linears = network.linears if isinstance(network, LinearColumns) else [network]
        self.maps = [linear.feature_map() for linear in self.linears]
        self.first_ids = offsets_of(np.array([len(linear.scale) for linear in self.linears]))

        self.rows = len(training.all_targets)
        self.bias_feature = min(1.0, max(MIN_BIAS_FEATURE, math.sqrt(BIAS_ROWS / self.rows)))

        # A row of `table` is what a feature adds to the scores. Row 0 belongs to the bias.
        outputs = self.linears[0].coordinates.shape[1]
        self.table = np.zeros((self.first_ids[-1], outputs), np.float32)
        self.table[0] = self.linears[0].coordinates[0].numpy(force=True) / self.bias_feature
        self.label_squares = _label_squares(self.linears)

        true_weights = data.task.true_weights(training.all_targets, recipe.class_weights)
        true_weights = np.broadcast_to(true_weights, outputs).astype(np.float32)
        self.objective = np.float32(recipe.l2), recipe.loss == "squared_hinge", true_weights

        self.passes = min(math.ceil(EPOCH_ROWS / self.rows), MOST_PASSES)
        # A single pass never returns to a row, and so need not keep its dual variables.
        self.duals: Duals | None = None
        if self.passes * recipe.epochs > 1:
            self.duals = _no_duals(self.rows, outputs)

    def run_epoch(self, random: np.random.Generator, show: Show) -> float:
        """Return the mean loss of the last pass, in which each row was scored before its step."""
        snapshots = visits = 0
        for number in range(self.passes):
            is_last, loss, done = number == self.passes - 1, 0.0, 0
            for positions, targets, features in self._chunks(random):
                loss += self._ascend(positions, targets, features)
                before, done = done, done + len(positions)
                show((number + done / self.rows) / self.passes, f"loss {loss / done:.4f}")
                visits += len(features[0])
                is_cheap = visits >= VISITS_PER_SNAPSHOT * len(self.table)
                is_due = done * SNAPSHOTS // self.rows > before * SNAPSHOTS // self.rows
                if is_last and (is_cheap or is_due):
                    snapshots, visits = snapshots + 1, 0
                    # Later snapshots have learned from more rows, and so count for more.
                    self._add_snapshot(2 / (snapshots + 1))
        self._unscale_average()
        return loss / self.rows

    @torch.no_grad()
    def _add_snapshot(self, share: float) -> None:
        """Move the average toward `table`. It is kept in the network, which saves a copy."""
        tables = np.split(self.table, self.first_ids[1:-1])
        for linear, table in zip(self.linears, tables, strict=True):
            linear.coordinates.lerp_(torch.from_numpy(table).to(linear.device), share)

    @torch.no_grad()
    def _unscale_average(self) -> None:
        """The network has no bias feature, and applies the label scales itself."""
        self.linears[0].coordinates[0] *= self.bias_feature
        for linear in self.linears:
            if linear.label_scales is not None:
                linear.coordinates[1:] /= linear.label_scales[1:]

    def is_past_slow_start(self) -> bool:
        return True

    def _ascend(self, positions: Array, targets: Targets, features: Features) -> float:
        outputs = self.table.shape[1]
        duals = self.duals
        if duals is None:
            duals, positions = _no_duals(len(positions), outputs), np.arange(len(positions))
        scratch = np.zeros((5, outputs), np.float32), np.empty(outputs, np.uint32)
        tables = self.table, self.label_squares
        return _ascend(features, targets, self.objective, tables, duals, positions, scratch)

    def _chunks(self, random: np.random.Generator) -> Iterator[Chunk]:
        """Yield all the rows in a random order. Another thread prepares them, if there is one."""
        threads = min(2, torch.get_num_threads())
        return ordered_map(lambda prepare: prepare(), self._chunk_tasks(random), threads)

    def _chunk_tasks(self, random: np.random.Generator) -> Iterator[Callable[[], Chunk]]:
        for positions, block in self.training.blocks(random):
            ids = sum(len(texts.ids) for texts in block.inputs.encoded)
            count = SNAPSHOTS * math.ceil((ids + len(positions)) / (SNAPSHOTS * CHUNK_IDS))
            shuffled = random.permutation(len(positions))
            for rows in np.array_split(shuffled, min(count, len(positions))):
                yield partial(self._chunk, block, rows, positions[rows])

    def _chunk(self, block: Examples, rows: Array, positions: Array) -> Chunk:
        own = block.targets[rows]
        labels, probabilities, _ = self.data.task.truth(own, len(self.data.labels))
        weights = self.data.class_weights(own, self.recipe) * block.weights[rows]
        targets = labels, probabilities, weights.astype(np.float32)
        features = _features(block.inputs.encoded, self.maps, rows, self.bias_feature)
        return positions, targets, features


def _no_duals(rows: int, outputs: int) -> Duals:
    shape = rows, min(outputs, DUALS_PER_ROW)
    return np.zeros(shape, np.uint16), np.zeros(shape, np.float32)


def _label_squares(linears: Sequence[Linear]) -> Array:
    """Return the square of each feature's scale for each label, or no rows if there are none."""
    scales = [linear.label_scales for linear in linears if linear.label_scales is not None]
    if not scales:
        return np.zeros((0, 0), np.float32)
    squares: Array = torch.cat(scales).cpu().float().square_().numpy()
    squares[0] = 1
    return squares


def _features(
    streams: Sequence[Encoded], maps: Sequence[FeatureMap], rows: Array, bias_feature: float
) -> Features:
    """Return some rows' features: the bias, and then those of each stream."""
    room = np.ones(len(rows), np.int64)
    for texts, feature_map in zip(streams, maps, strict=True):
        _count_features(texts.ids, texts.offsets, rows, feature_map.piece_offsets, room)
    bounds = offsets_of(room)
    starts = bounds[:-1]
    ids, values = np.empty(bounds[-1], np.uint32), np.empty(bounds[-1], np.float32)
    ids[starts], values[starts] = 0, bias_feature
    features, first_id = (ids, values, starts, starts + 1), 0
    for texts, feature_map in zip(streams, maps, strict=True):
        counts = np.zeros(0, np.uint8) if texts.counts is None else texts.counts
        slots = np.zeros(len(feature_map.scale), np.uint32)
        _add_features(
            (texts.ids, counts, texts.offsets), rows, feature_map[:], first_id, slots, features
        )
        first_id += len(feature_map.scale)
    return features


@kernel
def _count_features(
    ids: Array, offsets: Array, rows: Array, piece_offsets: Array, room: Array
) -> None:
    """Add to `room` the most features that each row can have."""
    for at, row in enumerate(rows):
        for term in ids[offsets[row] : offsets[row + 1]]:
            room[at] += 1 + piece_offsets[term + 1] - piece_offsets[term]


@kernel
def _add_features(
    texts: tuple[Array, Array, Array],
    rows: Array,
    feature_map: tuple[Array, Array, Array, Array, Array],
    first_id: int,
    slots: Array,
    features: Features,
) -> None:
    """Append a stream's features to each row's. `slots` tells where a feature was last written."""
    terms, counts, offsets = texts
    scale, squares, piece_offsets, piece_ids, piece_weights = feature_map
    ids, values, _, stops = features
    for at, row in enumerate(rows):
        start = used = stops[at]
        squared_norm = TINY
        for position in range(offsets[row], offsets[row + 1]):
            term = terms[position]
            count = np.float32(counts[position] if len(counts) else 1)
            squared_norm += count * count * squares[term]
            used = _add_feature(term, count, slots, ids, values, start, used)
            for piece in piece_ids[piece_offsets[term] : piece_offsets[term + 1]]:
                value = count * piece_weights[term]
                used = _add_feature(piece, value, slots, ids, values, start, used)
        inverse_norm = np.float32(1 / math.sqrt(squared_norm))
        for slot in range(start, used):
            values[np.uintp(slot)] *= scale[ids[np.uintp(slot)]] * inverse_norm
            ids[np.uintp(slot)] += first_id
        stops[at] = used


@inlined
def _add_feature(
    term: int, value: np.float32, slots: Array, ids: Array, values: Array, start: int, used: int
) -> int:
    slot = slots[np.uintp(term)]
    if slot >= start:
        values[slot] += value
        return used
    slots[np.uintp(term)], ids[np.uintp(used)], values[np.uintp(used)] = used, term, value
    return used + 1


@reordering_kernel
def _ascend(
    features: Features,
    targets: Targets,
    objective: Objective,
    tables: tuple[Array, Array],
    duals: Duals,
    positions: Array,
    scratch: tuple[Array, Array],
) -> float:
    """Take a step for each row, whose dual variables are at `positions`. Return the total loss."""
    all_ids, all_values, starts, stops = features
    labels, probabilities, weights = targets
    table, label_squares = tables
    vectors, changed = scratch
    scores, squares, truth, old, new = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    loss = 0.0
    for row in range(len(starts)):
        ids, values = all_ids[starts[row] : stops[row]], all_values[starts[row] : stops[row]]
        _weighted_sum(table, ids, values, False, scores)
        if len(label_squares):
            _weighted_sum(label_squares, ids, values, True, squares)
        else:
            square = ZERO
            for at in range(len(values)):
                square += values[at] * values[at]
            squares[:] = square
        dual_labels, dual_values = duals[0][positions[row]], duals[1][positions[row]]
        _scatter(labels[row], probabilities[row], truth)
        _scatter(dual_labels, dual_values, old)
        loss += float(_best_duals(scores, squares, truth, weights[row], objective, old, new))
        _keep_largest(new, dual_labels, dual_values)
        for label in range(len(new)):
            new[label] -= old[label]
        _add_to_rows(table, label_squares, ids, values, new, changed)
    return loss


@reordering_kernel
def _weighted_sum(table: Array, ids: Array, values: Array, squared: bool, sums: Array) -> None:
    """Add up some rows of a table. Four at a time, the processor fetches them side by side."""
    sums[:] = 0
    whole = len(ids) - len(ids) % 4
    for at in range(0, whole, 4):
        a, b, c, d = values[at], values[at + 1], values[at + 2], values[at + 3]
        if squared:
            a, b, c, d = a * a, b * b, c * c, d * d
        first, second = table[ids[at]], table[ids[at + 1]]
        third, fourth = table[ids[at + 2]], table[ids[at + 3]]
        for k in range(len(sums)):
            sums[k] += a * first[k] + b * second[k] + c * third[k] + d * fourth[k]
    for at in range(whole, len(ids)):
        value, line = values[at] * values[at] if squared else values[at], table[ids[at]]
        for k in range(len(sums)):
            sums[k] += value * line[k]


@inlined
def _scatter(labels: Array, values: Array, dense: Array) -> None:
    dense[:] = 0
    for at in range(len(labels)):
        dense[labels[at]] += values[at]


@reordering_kernel
def _best_duals(
    scores: Array,
    squares: Array,
    truth: Array,
    weight: float,
    objective: Objective,
    old: Array,
    new: Array,
) -> np.float32:
    """Maximize the dual objective in each of a row's variables, and return the row's loss.

    A score's loss is `as_true·(1 - score)² + as_false·(1 + score)²`. The hinge drops the first
    term above a score of 1, and the second below -1. Without it, this is the squared error.
    """
    l2, is_hinge, true_weights = objective
    loss = ZERO
    for k in range(len(scores)):
        as_true, as_false = weight * truth[k] * true_weights[k], weight * (ONE - truth[k])
        shortfall, excess = ONE - scores[k], ONE + scores[k]
        if is_hinge:
            shortfall, excess = max(shortfall, ZERO), max(excess, ZERO)
        loss += as_true * shortfall * shortfall + as_false * excess * excess

        rest = scores[k] - squares[k] * old[k]  # The score from all the other rows.
        ends_above = is_hinge & ((rest - ONE) * l2 >= FOUR * squares[k] * as_false)
        ends_below = is_hinge & ((-rest - ONE) * l2 >= FOUR * squares[k] * as_true)
        as_true, as_false = ZERO if ends_above else as_true, ZERO if ends_below else as_false
        pull = as_true * (ONE - rest) - as_false * (ONE + rest)
        new[k] = TWO * pull / (l2 + TWO * squares[k] * (as_true + as_false))
    return loss


@reordering_kernel
def _keep_largest(dense: Array, labels: Array, values: Array) -> None:
    """Store as many of the largest values as there is room for, and set the others to 0."""
    low = high = ZERO
    if _count_above(dense, ZERO) > len(values):
        for k in range(len(dense)):
            high += dense[k] * dense[k]
        high = np.sqrt(high)
        for _ in range(BISECTIONS):
            middle = (low + high) / TWO
            if _count_above(dense, middle) > len(values):
                low = middle
            else:
                high = middle
    values[:] = 0
    used = 0
    for k in range(len(dense)):
        if abs(dense[k]) > high and used < len(values):
            labels[used], values[used] = k, dense[k]
            used += 1
        else:
            dense[k] = 0


@inlined
def _count_above(values: Array, limit: np.float32) -> np.int32:
    count = np.int32(0)
    for k in range(len(values)):
        count = np.int32(count + np.int32(abs(values[k]) > limit))
    return count


@reordering_kernel
def _add_to_rows(
    table: Array, label_squares: Array, ids: Array, values: Array, changes: Array, changed: Array
) -> None:
    """Add the outer product of a row's features and the changes in its dual variables."""
    count = 0
    for k in range(len(changes)):
        changed[np.uintp(count)] = k
        count += changes[k] != 0
    if not count:
        return
    for at in range(len(ids)):
        value, line = values[at], table[ids[at]]
        if len(label_squares):
            factors = label_squares[ids[at]]
            for k in changed[:count]:
                line[k] += value * changes[k] * factors[k]
        elif count * SCATTER_COST < len(changes):
            for k in changed[:count]:
                line[k] += value * changes[k]
        else:
            for k in range(len(changes)):
                line[k] += value * changes[k]
