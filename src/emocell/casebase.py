"""`CaseBase`, the public object. It holds the current state and delegates each operation to its module."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple, Self, overload

import polars as pl
lazy from scipy.sparse import csr_array

from emocell.arrays import FloatArray
from emocell.cycle.build import BuildArguments, Measure, build_state
from emocell.cycle.build import ColumnNames as ColumnNames
from emocell.cycle.forget import forget_cases
from emocell.cycle.history import History, compute_history
from emocell.cycle.refit import refit_state
from emocell.cycle.retain import RetainArguments, retain_cases
from emocell.cycle.retrieve import Matches, Pairs, retrieve, retrieve_above
from emocell.cycle.state import Change, State, describe_size, summarize_state
from emocell.data.cases import CaseId, Cases
from emocell.data.designs import Designs, DesignsLike, can_encode_without_polars, read_designs
from emocell.data.diagnostics import describe_columns
from emocell.data.filters import Filter
from emocell.data.schema import resolve_name
from emocell.display import TabularResult
from emocell.emotion.level_points import LevelPoints
from emocell.fork_proxy import call_fork_safe, fork_safe, fork_safe_mutator, fork_safe_unless
from emocell.io.catalog import Table
from emocell.io.survey.reader import SurveyLike
from emocell.similarity.search import Searcher, check_matrix_size, compare_with_designs
from emocell.store.file import Mutation, commit_mutation, load_state, resolve_path, save_state
from emocell.style.extraction import extract_style
from emocell.style.members import Members, rank_members
from emocell.style.selection import StyleSpec
from emocell.style.style import Style, check_style
from emocell.thread_limits import check_n_jobs, find_n_jobs, limit_blas_threads
lazy from emocell.cells.cell import EmotionalCell
lazy from emocell.cells.concept import FuzzySet
lazy from emocell.cells.lexicon import fit_product_cell
lazy from emocell.cycle.cross_validation import Validation, describe_held_out_r2, validate
lazy from emocell.cycle.neighbors import build_neighbor_graph, find_duplicates
lazy from emocell.cycle.reuse import Estimate, reuse
lazy from emocell.cycle.revise import Revisions, revise
lazy from emocell.effects.effects import Effects
lazy from emocell.effects.estimation import estimate_effects
lazy from emocell.style.combinations import Combinations, find_combinations
lazy from emocell.style.discovery import Styles, discover_styles
lazy from emocell.style.set_extraction import StyleSetSpec, extract_style_set
lazy from emocell.style.stability import Stability, estimate_stability
lazy from emocell.style.style_set import StyleSet
lazy from emocell.style.trends import Trends, compute_trends


class _Attributes(NamedTuple):
    """The picklable attributes of a `CaseBase`."""

    state: State
    file_versions: dict[Path, int]  # The version of each file when the base last read or wrote it.
    commit_path: Path | None  # The file that was opened with `write=True`.


def _is_local_query(base: CaseBase, designs: object = None, *args: object, **kwargs: object) -> bool:
    """Return whether a query needs no Polars operation, so that a forked child can run it without its worker."""
    has_filter = kwargs.get("where") is not None or kwargs.get("distinct") is not None
    return not has_filter and can_encode_without_polars(designs, get_state(base).cases.schema)


def _is_local_similarity(base: CaseBase, a: object, b: object = None) -> bool:
    return _is_local_query(base, a) and (b is None or _is_local_query(base, b))


class CaseBase(TabularResult):
    """A product catalog and its ratings, with a fitted similarity measure.

    Printing it shows the role and kind of each column, and the R² that `validate` gives for each scale. `to_polars`
    returns the table of columns.

    Parameters
    ----------
    catalog : path or frame
        One row per product.
    ratings : path, list of paths, or frame, optional
        The product id and one column per scale, with one row per answer or per product mean. Any layout that
        `read_survey` reads is accepted.
    id : str or list of str, optional
        The columns that identify a product. By default, a column that is named like an id, or else serial numbers
        from 0.
    features : str or list of str, optional
        The columns to compare. By default, all except the id, the labels, high-cardinality text, and keys
        such as `brand_id`, URLs and file paths.
    labels : str or list of str, default=()
        Columns for filters and display only, such as the brand and the year.
    kinds : mapping of str to {"category", "number", "tags", "text", "hierarchy", "color", "vector"}, optional
        The kind of a column, in place of the inferred one.
    group : str, optional
        The column that identifies the variants of one design. By default the dependence among rows is measured, for
        each label and for identical rows; `()` treats all rows as independent.
    axes : str or list of str, optional
        The scales to use. Without `ratings` and `feature_ratings`, the catalog's columns that hold mean ratings.
    segments : str or list of str, default=()
        The survey's columns that describe respondents, such as gender, to keep for `estimate_effects`. No others are
        stored.
    feature_ratings : path or frame, optional
        The columns `feature` and `level`, and one column per scale. They set the level points of the rated features.
    measures : mapping, optional
        For a category feature, its levels in order, a mapping from pairs of levels to similarities, or a
        level-by-level table of similarities.
    weights : {"effect", "equal", "density"} or mapping of str to float, optional
        The feature weights. The default is "effect" with ratings and "equal" without. The default weights average 1,
        and a mapping replaces those that it names.
    catalog_options : mapping, optional
        Keyword arguments of `read_catalog`. They are saved with what the reader inferred, and `retain` applies both.
    survey_options : mapping, optional
        Keyword arguments of `read_survey`, saved and applied likewise. Except for `product`, they also apply to
        `feature_ratings`.
    rater_effects : bool, default=True
        Whether to remove each respondent's offset, their leniency, from the products' means. It needs respondent ids.
    n_jobs : int, optional
        The number of threads. By default, one per CPU, within the limits of joblib, threadpoolctl and a container.
    seed : int, default=0
        The seed of all cross-validation folds and samples.

    Raises
    ------
    InputError
        If an argument is invalid, a table cannot be read, an id is missing, duplicated or unknown, or the catalog has
        no feature.

    Warns
    -----
    InputWarning
        If part of a table is dropped or reinterpreted, or the features do not explain the ratings.

    Examples
    --------
    >>> import emocell as ec
    >>> study = ec.datasets.simulate()
    >>> base = ec.CaseBase(study.catalog, ratings=study.ratings, labels=["brand"])
    >>> len(base), base.features[:3]
    (78, ('A', 'B', 'C'))
    """

    _max_printed_rows = 100

    def __init__(
        self,
        catalog: Table,
        ratings: SurveyLike | None = None,
        *,
        id: ColumnNames | None = None,
        features: ColumnNames | None = None,
        labels: ColumnNames = (),
        kinds: Mapping[str, str] | None = None,
        group: ColumnNames | None = None,
        axes: ColumnNames | None = None,
        segments: ColumnNames = (),
        feature_ratings: SurveyLike | None = None,
        measures: Mapping[str, Measure] | None = None,
        weights: str | Mapping[str, float] | None = None,
        catalog_options: Mapping[str, object] | None = None,
        survey_options: Mapping[str, object] | None = None,
        rater_effects: bool = True,
        n_jobs: int | None = None,
        seed: int = 0,
    ) -> None:
        arguments = BuildArguments(
            catalog=catalog,
            ratings=ratings,
            feature_ratings=feature_ratings,
            id=id,
            features=features,
            labels=labels,
            kinds=kinds,
            group=group,
            axes=axes,
            segments=segments,
            measures=measures,
            weights=weights,
            catalog_options=catalog_options,
            survey_options=survey_options,
            rater_effects=rater_effects,
            n_jobs=n_jobs,
            seed=seed,
        )
        self.__setstate__(_Attributes(call_fork_safe(build_state, arguments), {}, None))

    def __getstate__(self) -> _Attributes:
        with self._lock:
            state = replace(self._state, searcher=Searcher(self._state.n_jobs))
            return _Attributes(state, dict(self._file_versions), self._commit_path)

    def __setstate__(self, attributes: _Attributes) -> None:
        self._state = attributes.state
        self._file_versions = attributes.file_versions
        self._commit_path = attributes.commit_path
        # A change holds the lock and replaces `_state`. A query reads `_state` once, and needs no lock.
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._cases)

    @property
    def _cases(self) -> Cases:
        return self._state.cases

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the columns that are compared."""
        return self._cases.schema.feature_column_names

    @property
    def weights(self) -> dict[str, float]:
        """The weight of each feature in the similarity."""
        return self._state.fit.measures.get_column_weights()

    @property
    def points(self) -> LevelPoints | None:
        """The point of each level in emotion space, or None if the base was fitted without ratings."""
        return self._state.fit.points

    @fork_safe
    def measure(self, feature: str) -> pl.DataFrame:
        """Tabulate the local similarities of one feature.

        Parameters
        ----------
        feature : str
            The feature's name.

        Returns
        -------
        polars.DataFrame
            A column of levels and then one column per level, in the form that `measures` accepts. A number is
            tabulated at its octiles. Tags have one row per tag, with the similarity of having and lacking it.

        Raises
        ------
        InputError
            If there is no such feature, or it has more than 2,000 levels.
        """
        measures = self._state.fit.measures
        name = resolve_name(feature, measures.schema.feature_column_names, "measure", "feature")
        return measures.build_similarity_table(name)

    @fork_safe
    def cell(self, id: CaseId) -> EmotionalCell:
        """Fit the emotional cell of one product.

        Parameters
        ----------
        id : int, str or tuple
            The product's id.

        Returns
        -------
        EmotionalCell
            The cell of the product's ratings or, if only features are rated, of the ratings of its levels.

        Raises
        ------
        InputError
            If there is no such product, or no ratings apply to it.
        """
        state = self._state
        return fit_product_cell(state.cases, state.feature_ratings, id)

    @fork_safe_unless(_is_local_similarity)
    def similarity(self, a: DesignsLike, b: DesignsLike | None = None) -> FloatArray:
        """Compute the similarity of each design in `a` to each design in `b`.

        Parameters
        ----------
        a : table, mapping or list of mappings
            The queries. A feature that a query omits does not count.
        b : table, mapping or list of mappings, optional
            The designs to compare with. By default, all products of the base.

        Returns
        -------
        ndarray of shape (n_a, n_b)
            Similarities from 0 to 1. A single mapping counts as one row.

        Raises
        ------
        InputError
            If a query has no feature with a positive weight, or the matrix would exceed 10⁹ entries.
        """
        state = self._state
        queries = _encode_designs(state, a).encoded
        targets = None if b is None else read_designs(b, queries.schema, state.n_jobs).encoded
        check_matrix_size(len(queries), len(state.cases if targets is None else targets))
        measures = state.fit.measures
        if targets is None:
            return state.searcher.compute_similarities(state.cases, measures, measures.build_queries(queries))
        return compare_with_designs(measures, targets, measures.build_queries(queries), state.n_jobs)

    @fork_safe_unless(_is_local_query)
    def retrieve(
        self, designs: DesignsLike, k: int = 10, *, where: Filter | None = None, distinct: str | None = None
    ) -> Matches:
        """Find the `k` products that are most similar to each design.

        The search is exact. Of equally similar products, the one that was stored first ranks first.

        Parameters
        ----------
        designs : table, mapping or list of mappings
            Feature values, matched by column name. Features may be omitted.
        k : int, default=10
            The number of matches per design, if that many products are eligible.
        where : mapping, optional
            A filter on the products, from a column or rated scale to a value, a list of values, a `between` or an
            `exclude`.
        distinct : str, optional
            A column. Only the best match for each of its values is returned.

        Returns
        -------
        Matches
            `ids` and `similarity` have shape (n_designs, k), or (k,) if `designs` is a single mapping.

        Raises
        ------
        InputError
            If a design has no feature with a positive weight, the filter is invalid, or n_designs × k exceeds
            200 million.

        Examples
        --------
        >>> import emocell as ec
        >>> base = ec.CaseBase(ec.datasets.simulate().catalog, labels=["brand"])
        >>> base.retrieve({"B": "B3", "C": "C1"}, k=3).similarity
        array([1., 1., 1.])
        """
        state = self._state
        return retrieve(state, _encode_designs(state, designs), k, where=where, distinct=distinct)

    @fork_safe_unless(_is_local_query)
    def retrieve_above(self, designs: DesignsLike, threshold: float, *, where: Filter | None = None) -> Iterator[Pairs]:
        """Find every product whose similarity to a design is at least `threshold`.

        Parameters
        ----------
        designs : table, mapping or list of mappings
            Feature values, matched by column name. Features may be omitted.
        threshold : float
            The minimum similarity, from 0 to 1.
        where : mapping, optional
            A filter on the products, as in `retrieve`.

        Returns
        -------
        iterator of Pairs
            Batches of at most about a million pairs of a design and a product.

        Raises
        ------
        InputError
            If `threshold` or the filter is invalid, or a design has no feature with a positive weight.
        """
        state = self._state
        return retrieve_above(state, _encode_designs(state, designs), threshold, where=where)

    @fork_safe
    def build_neighbor_graph(self, k: int = 15, *, include_self: bool = False) -> csr_array:
        """Connect each product to the `k` that are most similar to it, like scikit-learn's `kneighbors_graph`.

        Parameters
        ----------
        k : int, default=15
            The number of neighbours per product, if there are that many.
        include_self : bool, default=False
            Whether each product is the first of its own `k` neighbours.

        Returns
        -------
        scipy.sparse.csr_array of shape (n_products, n_products)
            1 − similarity, with explicit zeros. Each row is sorted by distance. It is empty if its product has no
            value in any feature with a positive weight.

        Raises
        ------
        InputError
            If `k` is not a positive integer, or the graph would exceed 200 million edges.
        """
        return build_neighbor_graph(self._state, k, include_self)

    @fork_safe
    def find_duplicates(self, threshold: float = 0.99) -> pl.DataFrame:
        """Find the clusters of products that are nearly identical.

        Two products are duplicates if their similarity reaches `threshold` in both directions, and at least half of
        the features have a value in both. A cluster is a connected component of such pairs.

        Parameters
        ----------
        threshold : float, default=0.99
            The minimum similarity, from 0 to 1.

        Returns
        -------
        polars.DataFrame
            The id and the `cluster` of each product that has a duplicate, sorted by cluster.

        Raises
        ------
        InputError
            If `threshold` is invalid, or over 100 million pairs of different products reach it.
        """
        return find_duplicates(self._state, threshold)

    @fork_safe
    def style(
        self,
        *,
        where: Filter | None = None,
        examples: CaseId | Iterable[CaseId] | None = None,
        word: str | None = None,
        cell: FuzzySet | None = None,
        against: Filter | Iterable[CaseId] | None = None,
        within: ColumnNames | None = None,
        ignore: ColumnNames = (),
        rule: str | None = None,
    ) -> Style:
        """Extract a style: the features that distinguish a set of products, and a membership model.

        At most one of `where`, `examples`, `word` and `cell` selects the products. Without any, every product is an
        example, as in the paper.

        Parameters
        ----------
        where : mapping, optional
            A filter that selects the style's products, as in `retrieve`.
        examples : list of ids, optional
            The ids of the style's products.
        word : str, optional
            A rated scale, or a phrase of scales such as "very happy and not scary" or "low arousal". Each end of a
            bipolar scale is a word too: "cold" and "warm" for the scale "cold-warm".
        cell : EmotionalCell or Concept, optional
            A region of the rating space.
        against : mapping or list of ids, optional
            The products to compare with. By default, all others.
        within : str or list of str, optional
            The columns to stratify by, such as the year. Products are compared only if they agree on all of them.
        ignore : str or list of str, default=()
            Features to exclude.
        rule : {"contrast", "average"}, optional
            "contrast" tests each level against the other products. "average", the paper's rule, takes the levels that
            the examples share most. The default is "contrast", or "average" if there are no other products.

        Returns
        -------
        Style
            A snapshot, which later changes to the base do not affect.

        Raises
        ------
        InputError
            If several selectors are given, one names an unknown column, value, id or scale, or it selects no product.
        """
        spec = StyleSpec(
            where=where,
            examples=examples,
            word=word,
            cell=cell,
            against=against,
            within=within,
            ignore=ignore,
            rule=rule,
        )
        return _extract_style(self._state, spec)

    @fork_safe
    def extract_styles(
        self, by: ColumnNames, *, min_size: int = 5, within: ColumnNames | None = None, ignore: ColumnNames = ()
    ) -> StyleSet:
        """Extract the style of every value of a column, in one pass.

        Parameters
        ----------
        by : str or list of str
            The column, such as the brand. With several, each combination of their values is a style.
        min_size : int, default=5
            The fewest products that a style must have. Smaller values are still compared with.
        within, ignore : str or list of str, optional
            As in `style`.

        Returns
        -------
        StyleSet
            A mapping from each value to the result of `style(where={by: value})`, the largest first.

        Raises
        ------
        InputError
            If `by` is unknown, holds tags or is constant, no value has `min_size` products, or styles × strata × levels
            exceeds 20 million.

        Examples
        --------
        >>> import emocell as ec
        >>> styles = ec.CaseBase(ec.datasets.simulate().catalog, labels=["brand"]).extract_styles("brand")
        >>> sorted(styles["Planted"].average_case.values())
        ['B3', 'C1', 'D2', 'M3']
        """
        state = self._state
        spec = StyleSetSpec.from_arguments(state.cases.schema, by, min_size, StyleSpec(within=within, ignore=ignore))
        return extract_style_set(spec, state.cases, state.fit.measures, state.seed, state.n_jobs)

    @fork_safe
    def members(self, style: Style) -> Members:
        """Rank the base's products by their membership in a style.

        Parameters
        ----------
        style : Style
            A result of `style` or `discover`.

        Returns
        -------
        Members
            The ranked products, with reasons and the products that are probably mislabelled.

        Raises
        ------
        InputError
            If `style` is not a `Style`, or uses features that the base lacks.
        """
        state = self._state
        return rank_members(check_style(style), state.cases, state.n_jobs)

    @fork_safe
    def find_combinations(self, style: Style, *, max_size: int = 3, n: int = 10) -> Combinations:
        """Find levels that mark a style together more than their separate effects explain.

        Parameters
        ----------
        style : Style
            A result of `style`. Its selector is applied to this base.
        max_size : {2, 3}, default=3
            The maximum number of conditions in a combination.
        n : int, default=10
            The maximum number of combinations.

        Returns
        -------
        list of Combination
            The significant combinations, the strongest first. The list prints as a table, and has `to_polars`.

        Raises
        ------
        InputError
            If an argument is out of range, or `style` was discovered or has no other products to be compared with.
        """
        state = self._state
        return find_combinations(check_style(style).spec, state.cases, max_size=max_size, n=n, seed=state.seed)

    @fork_safe
    def stability(self, style: Style, *, samples: int = 200) -> Stability:
        """Estimate by the bootstrap how often each feature of a style is critical.

        Parameters
        ----------
        style : Style
            A result of `style` or `discover`.
        samples : int, default=200
            The number of bootstrap samples. They resample whole groups if the rows are dependent.

        Returns
        -------
        Stability
            The selection frequency of each feature.

        Raises
        ------
        InputError
            If `style` is not a `Style`, or `samples` is out of range.
        """
        state = self._state
        return estimate_stability(
            check_style(style), state.cases, state.fit.measures, samples, state.seed, state.n_jobs
        )

    @fork_safe
    def discover(self, n_styles: int | None = None) -> Styles:
        """Find styles without labels, by latent class analysis.

        Parameters
        ----------
        n_styles : int, optional
            The number of styles. By default it is selected from the data, up to 12.

        Returns
        -------
        list of Style
            The styles, largest first.

        Raises
        ------
        InputError
            If `n_styles` is out of range.
        """
        state = self._state
        return discover_styles(state.cases, state.fit.measures, n_styles, state.seed, state.n_jobs)

    @fork_safe_unless(_is_local_query)
    def reuse(self, designs: DesignsLike, *, method: str = "kriging") -> Estimate:
        """Estimate the mean rating of each design on every rated scale.

        Parameters
        ----------
        designs : table, mapping or list of mappings
            Feature values, matched by column name. Features may be omitted.
        method : {"kriging", "vote"}, default="kriging"
            "kriging" is Gaussian process regression. "vote" is the paper's similarity-weighted mean of the precedents,
            which is less accurate.

        Returns
        -------
        Estimate
            `emotion` and `sd` have shape (n_designs, n_axes), or (n_axes,) if `designs` is a single mapping. It also
            has the precedents: the most similar rated products.

        Raises
        ------
        InputError
            If the base was fitted without ratings, or a design has no feature with a positive weight.
        """
        state = self._state
        with limit_blas_threads(state.n_jobs):
            return reuse(state, _encode_designs(state, designs), method)

    @fork_safe
    def revise(
        self,
        design: DesignsLike,
        *,
        toward: Style | str | FuzzySet,
        target: float = 0.5,
        lock: ColumnNames = (),
        allowed: Filter | None = None,
        require: Filter | None = None,
        max_changes: int = 3,
        n: int = 5,
    ) -> Revisions:
        """Find the fewest feature changes that raise a design's membership to `target`.

        Parameters
        ----------
        design : mapping or table of one row
            The design to revise. Features may be omitted. An empty mapping asks for the best complete designs.
        toward : Style, str, EmotionalCell or Concept
            A style, a rated word or phrase, or a region of the rating space.
        target : float, default=0.5
            The membership to reach.
        lock : str or list of str, default=()
            Features that must not change.
        allowed : mapping, optional
            A filter on the features: the level, the list of levels or the `between` that each may take.
        require : mapping, optional
            For a rated scale, the `between` in which its estimate must lie.
        max_changes : int, default=3
            The maximum number of changed features per proposal. It does not apply to an empty design.
        n : int, default=5
            The maximum number of proposals.

        Returns
        -------
        list of Revision
            The proposals that reach `target` with the fewest changes or, if none does, the closest. The attribute
            `exhaustive` says whether every combination was searched, and `binding` names the constraints that
            cannot be met.

        Raises
        ------
        InputError
            If `design` is not exactly one design, another argument is invalid, or `allowed` contradicts `lock` or
            `max_changes`.
        """
        state = self._state
        if isinstance(toward, str):
            toward = _extract_style(state, StyleSpec(word=toward))
        return revise(
            state,
            design,
            toward=toward,
            target=target,
            lock=lock,
            allowed=allowed,
            require=require,
            max_changes=max_changes,
            n=n,
        )

    @fork_safe
    def estimate_effects(self, scales: ColumnNames | None = None, *, by: str | None = None) -> Effects:
        """Estimate what each level of each feature adds to each scale, by quantification theory type I.

        Parameters
        ----------
        scales : str or list of str, optional
            The rated scales. By default, all.
        by : str, optional
            One of the base's `segments`. Each of its values gets its own scores, and their differences are tested.

        Returns
        -------
        Effects
            The least-squares scores with their 95% intervals, and each feature's partial correlation, p and q.

        Raises
        ------
        InputError
            If no product is rated, a scale is unknown, the features have over 1,000 parameters, or `by` does not
            divide the respondents into 2 to 12 segments of at least three.
        """
        state = self._state
        return estimate_effects(state.cases, scales, by, state.seed)

    @fork_safe
    def validate(self) -> Validation:
        """Cross-validate the estimates of `reuse`.

        Returns
        -------
        Validation
            The held-out R², error and interval coverage of each scale, with the R² of simple baselines and the
            ceiling that rater noise implies.

        Raises
        ------
        InputError
            If fewer than 5 products, or groups of products, are rated.
        """
        return validate(self._state)

    @fork_safe_mutator
    def retain(
        self,
        cases: DesignsLike | None = None,
        ratings: SurveyLike | Mapping[str, object] | None = None,
        *,
        only: Style | Literal["novel"] | None = None,
        threshold: float | None = None,
        catalog_options: Mapping[str, object] | None = None,
        survey_options: Mapping[str, object] | None = None,
    ) -> Change:
        """Add products, answers, or both. The fit, and so the similarity of stored products, does not change.

        The tables are read with the base's reader options, and with what the readers inferred when it was built.

        Parameters
        ----------
        cases : table, mapping or list of mappings, optional
            New products, with the catalog's columns.
        ratings : path, frame or mapping, optional
            Answers about new or stored products.
        only : Style or "novel", optional
            Keep only the products that are in this style, or only those that are unlike every stored product.
        threshold : float, optional
            With a style, the minimum membership; by default, the mean membership of its examples. With "novel", the
            similarity from which a product is a duplicate; by default 0.95.
        catalog_options, survey_options : mapping, optional
            Keyword arguments of `read_catalog` and `read_survey` that override the base's for this call, such as
            another `sheet` or `encoding`.

        Returns
        -------
        Change
            The ids of the kept and the rejected products, and the number of added answers.

        Raises
        ------
        InputError
            If an id is already stored, an answer refers to an unknown product, or a value cannot be read as the stored
            ones were. Nothing is then added.
        OSError, TimeoutError
            If the base is open for writing, and its file cannot be written or stays locked.

        Examples
        --------
        >>> import emocell as ec
        >>> catalog = ec.datasets.simulate().catalog
        >>> base = ec.CaseBase(catalog[:70], labels=["brand"])
        >>> base.retain(catalog[70:])
        Retained 8 products.
        """
        arguments = RetainArguments(
            cases=cases,
            ratings=ratings,
            only=only,
            threshold=threshold,
            catalog_options=catalog_options,
            survey_options=survey_options,
        )
        return self._apply_mutation(partial(retain_cases, arguments=arguments))

    @fork_safe_mutator
    def forget(self, ids: CaseId | Iterable[CaseId]) -> Change:
        """Remove products and their answers. What was fitted from them remains until `refit`.

        Parameters
        ----------
        ids : id or list of ids
            The products to remove. Each id must be spelled exactly as it is stored.

        Returns
        -------
        Change
            The ids of the removed products in `left_out`, and the number of removed answers.

        Raises
        ------
        InputError
            If an id is not stored, or no product would remain. Nothing is then removed.
        OSError, TimeoutError
            If the base is open for writing, and its file cannot be written or stays locked.
        """
        return self._apply_mutation(partial(forget_cases, ids=ids))

    @fork_safe_mutator
    def refit(self, *, measures: Mapping[str, Measure] | None = None) -> Change:
        """Fit the base again on its stored products and answers. No stored value and no column's kind changes.

        The result equals one build from the same data, with the same kinds and options.

        Parameters
        ----------
        measures : mapping, optional
            Replaces all custom measures, for example to add a new level to an order.

        Returns
        -------
        Change
            A summary with the number of products.

        Raises
        ------
        InputError
            If an order in the measures omits a stored level, or no feature has values. The base is then unchanged.
        OSError, TimeoutError
            If the base is open for writing, and its file cannot be written or stays locked.
        """
        return self._apply_mutation(partial(refit_state, measures=measures))

    @overload
    def history(self, style: Style, *, over: None = None, steps: int = 200) -> History: ...
    @overload
    def history(self, style: Style, *, over: str) -> Trends: ...
    @fork_safe
    def history(self, style: Style, *, over: str | None = None, steps: int = 200) -> History | Trends:
        """Follow a style over the periods of a column, or through the base as it was after each retain.

        Parameters
        ----------
        style : Style
            A result of `style` or `discover`.
        over : str, optional
            A column of periods, such as the year. A number with over 100 values is cut into 20 quantile bins.
        steps : int, default=200
            Without `over`, the maximum number of steps. If there are more retains, evenly spaced ones are used.

        Returns
        -------
        Trends or History
            With `over`, each critical level's share in each period, and its trend. Otherwise the critical features per
            step, under the current fit and without forgotten products.

        Raises
        ------
        InputError
            If `style` is not a `Style` or does not apply to this base, `steps` is less than 2, or the style has
            products in fewer than 2 or more than 200 periods.
        """
        state = self._state
        if over is not None:
            return compute_trends(check_style(style), state.cases, over, state.fit.measures, state.n_jobs)
        return compute_history(state, check_style(style).spec, steps)

    @fork_safe_mutator
    def save(self, path: str | PathLike[str], *, replace: bool = False) -> None:
        """Write the data, options and fit to one file, atomically.

        Parameters
        ----------
        path : path
            The file to write. An existing file must be a case base, or empty.
        replace : bool, default=False
            Whether to overwrite a case base even if that discards its retained products, answers or other changes.

        Raises
        ------
        InputError
            If `path` is another kind of file or, without `replace`, if it has retained products or answers that this
            base lacks, or has changed since this base opened or saved it.
        OSError, TimeoutError
            If the file cannot be written or stays locked. It is then unchanged.
        """
        path = resolve_path(path)
        with self._lock:
            is_writer = path == self._commit_path
            last_version = self._state.version if is_writer else self._file_versions.get(path)
            state = save_state(path, self._state, last_version=last_version, is_writer=is_writer, replace=replace)
            self._set_state(state)
            self._file_versions[path] = state.version

    @classmethod
    def open(cls, path: str | PathLike[str], *, write: bool = False, n_jobs: int | None = None) -> Self:
        """Load a saved base.

        Parameters
        ----------
        path : path
            A file that `save` or `emocell build` wrote.
        write : bool, default=False
            If True, each change is committed to the file, after the changes of other writers, which this base then
            also has. If False, the base is a private copy.
        n_jobs : int, optional
            The number of threads. By default, one per CPU, within the limits of joblib, threadpoolctl and a container.

        Returns
        -------
        CaseBase
            A base that gives the same results as the one that was saved.

        Raises
        ------
        InputError
            If the file is absent, corrupt, not a case base, or from a newer release.
        OSError, TimeoutError
            If the file cannot be read or stays locked.
        """
        check_n_jobs(n_jobs)
        path = resolve_path(path)
        state = call_fork_safe(load_state, path, n_jobs)
        base = cls.__new__(cls)
        base.__setstate__(_Attributes(state, {path: state.version}, path if write else None))
        return base

    def to_polars(self) -> pl.DataFrame:
        """Describe the columns of the catalog.

        Returns
        -------
        polars.DataFrame
            One row per column, with its role, kind, weight and a summary of its values.
        """
        state = self._state
        table = describe_columns(state.cases)
        weights = state.fit.measures.get_column_weights()
        return table.insert_column(3, pl.Series("weight", [weights.get(name) for name in table["column"]], pl.Float64))

    def _apply_mutation(self, mutate: Mutation) -> Change:
        with self._lock:
            if self._commit_path is None:
                state, change = mutate(self._state)
            else:
                state, change = commit_mutation(self._commit_path, self._state, mutate, on_read=self._set_state)
            self._set_state(state)
        return change

    def _set_state(self, state: State) -> None:
        previous_state = self._state
        self._state = state
        if state.searcher is previous_state.searcher and len(state.cases) > len(previous_state.cases):
            state.searcher.index_appended_cases(state.cases)

    def _format_heading(self) -> list[str]:
        return [describe_size(self._state)]

    def _format_notes(self) -> list[str]:
        state = self._state
        summary = summarize_state(state)
        held_out_r2 = None if state.fit.kriging is None else describe_held_out_r2(state)
        notes = [*summary.ratings, held_out_r2, summary.feature_ratings, summary.mutations]
        if self._commit_path is not None:
            notes.append(f"Each change is committed to {self._commit_path}")
        return [note for note in notes if note is not None]


def get_state(base: CaseBase) -> State:
    """Return the current state of `base`. Read it once per operation, since another thread can replace it."""
    return base._state


@find_n_jobs.register(CaseBase)
def _get_n_jobs(base: CaseBase) -> int | None:
    return get_state(base).n_jobs


def _encode_designs(state: State, designs: DesignsLike) -> Designs:
    return read_designs(designs, state.cases.schema, state.n_jobs)


def _extract_style(state: State, spec: StyleSpec) -> Style:
    return extract_style(spec, state.cases, state.fit.measures, state.seed, state.n_jobs)
