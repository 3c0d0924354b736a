"""The rules of a membership model: weighted conjunctions of conditions on its bins."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emocell.arrays import Array, FloatArray, IntArray, as_readonly_array
from emocell.kernels.rules import OPEN_CODE, RuleArrays, add_rule_scores

_ROWS_PER_BLOCK = 2**11  # A block's codes and scores stay in the cache while all rules pass over them.


@dataclass(frozen=True, eq=False)
class RuleCoding:
    """The conversion of a layout's flat bin indices to the one-byte codes that conditions compare."""

    feature_indices: IntArray  # The features of the layout that rules may use.
    codes_by_bin: Array  # The last entry is for unspecified features and unseen levels.

    def transform(self, flat_bin_indices: Array) -> Array:
        """Return the codes, of shape (len(feature_indices), n_rows)."""
        return self.codes_by_bin.take(flat_bin_indices[self.feature_indices])


@dataclass(frozen=True, eq=False)
class RuleSet:
    """Rules whose scores are centred on the training sample, as the additive terms are.

    A *term* is the sum of the rules on one set of features. Terms are numbered by descending `term_bounds`.
    """

    coding: RuleCoding
    arrays: RuleArrays
    pass_rates: FloatArray  # (n_rules, max_conditions), and 1 beyond a rule's length.

    def __len__(self) -> int:
        return len(self.arrays.weights)

    @cached_property
    def mean_scores(self) -> FloatArray:
        """Each rule's weight times the proportion of the training sample that it covers."""
        return np.asarray(self.arrays.weights * self.pass_rates.prod(axis=1))

    @property
    def term_features(self) -> IntArray:
        """The layout's feature indices in each term, of shape (n_terms, max_conditions), padded with -1."""
        return self._terms[0]

    @property
    def term_bounds(self) -> FloatArray:
        """An upper bound on the magnitude of each term."""
        return self._terms[1]

    def compute_scores(self, flat_bin_indices: Array) -> FloatArray:
        """Return each row's sum of all terms."""
        codes = self.coding.transform(flat_bin_indices)
        return np.asarray(self._sum_rules(codes, slice(None), np.zeros(len(self), np.intp), 1)[0])

    def compute_terms(self, codes: Array, start: int, stop: int) -> FloatArray:
        """Return the terms from `start` to `stop`, of shape (stop - start, n_rows), or 0 where a feature is open."""
        term_indices = self._terms[2]
        rule_indices = np.flatnonzero((start <= term_indices) & (term_indices < stop))
        terms = self._sum_rules(codes, rule_indices, term_indices[rule_indices] - start, stop - start)
        for index in np.flatnonzero(codes.max(axis=1) == OPEN_CODE):
            has_feature = (self.term_features[start:stop] == self.coding.feature_indices[index]).any(axis=1)
            terms[np.ix_(has_feature, codes[index] == OPEN_CODE)] = 0
        return terms

    def _sum_rules(
        self, codes: Array, rule_indices: IntArray | slice, term_indices: IntArray, term_count: int
    ) -> FloatArray:
        conditions, lengths, weights = (as_readonly_array(array[rule_indices], array.dtype) for array in self.arrays)
        rules = RuleArrays(conditions, lengths, weights)
        pass_rates = as_readonly_array(self.pass_rates[rule_indices])
        blocks = []
        for start in range(0, max(codes.shape[1], 1), _ROWS_PER_BLOCK):
            block = as_readonly_array(codes[:, start : start + _ROWS_PER_BLOCK], np.uint8)
            has_open = block.max(axis=1, initial=0) == OPEN_CODE
            blocks.append(np.zeros((term_count, block.shape[1])))
            add_rule_scores(block, has_open, rules, pass_rates, term_indices, blocks[-1])
        return np.hstack(blocks) - np.bincount(term_indices, self.mean_scores[rule_indices], term_count)[:, None]

    @cached_property
    def _terms(self) -> tuple[IntArray, FloatArray, IntArray]:
        """`term_features`, `term_bounds` and the term index of each rule."""
        conditions, lengths, weights = self.arrays
        is_used = np.arange(conditions.shape[1]) < lengths[:, None]
        features = np.sort(np.where(is_used, self.coding.feature_indices[conditions[..., 0]], -1))
        features[:, 1:][np.diff(features) == 0] = -1
        term_features, term_indices = np.unique(np.sort(features), axis=0, return_inverse=True)
        bounds = np.bincount(term_indices, np.abs(weights))
        order = np.argsort(-bounds, kind="stable")
        return term_features[order], bounds[order], np.argsort(order)[term_indices]
