"""Labelled probabilities, the input of every metric."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sayso.guard.calibration import Floats
from sayso.guard.errors import InputError


@dataclass(frozen=True, slots=True)
class Predictions:
    """Column arrays with one row for each labelled call. Construct it with `of`.

    `thread` is a 0-based thread index, and `rank` the dense ascending rank of `p_allow`.
    """

    p_allow: Floats
    allowed: NDArray[np.bool_]
    weight: Floats
    thread: NDArray[np.intp]
    tool: NDArray[np.object_]
    rank: NDArray[np.intp]

    @classmethod
    def of(
        cls,
        p_allow: ArrayLike,
        allowed: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        threads: ArrayLike | None = None,
        tools: ArrayLike | None = None,
    ) -> Self:
        """Validate the columns, which must have equal length.

        Args:
            p_allow: The predicted probabilities.
            allowed: The binary labels.
            weights: The inverse of each label's sampling probability.
            threads: The thread id of each row. By default, all rows are independent.
            tools: The tool name of each row.

        Returns:
            The predictions, with weights scaled to a maximum of 1.

        Raises:
            InputError: The columns are empty, differ in length or contain an invalid value.
        """
        p, y = np.asarray(p_allow, dtype=float), np.asarray(allowed)
        if p.ndim != 1 or not len(p):
            raise InputError(f"`p_allow` must be a non-empty vector; got shape {p.shape}")
        w = np.ones(len(p)) if weights is None else np.asarray(weights, dtype=float)
        thread = np.arange(len(p)) if threads is None else np.asarray(threads)
        tool = np.asarray([""] * len(p) if tools is None else tools, dtype=object)
        if not p.shape == y.shape == w.shape == thread.shape == tool.shape:
            raise InputError(f"every column must have the length of `p_allow`, which is {len(p)}")
        for name, values, is_valid, requirement in (
            ("p_allow", p, (p >= 0) & (p <= 1), "a number from 0 to 1"),
            ("allowed", y, np.isin(y, (0, 1)), "true or false"),
            ("weights", w, np.isfinite(w) & (w > 0), "a finite number above 0"),
        ):
            if not is_valid.all():
                row = int(np.argmin(is_valid))
                raise InputError(f"{name}[{row}] is {values[row]}; it must be {requirement}")
        thread_indices, ranks = _compute_dense_ranks(thread), _compute_dense_ranks(p)
        return cls(p, y.astype(bool), w / w.max(), thread_indices, tool, ranks)

    @classmethod
    def of_classes(cls, probabilities: ArrayLike, labels: ArrayLike) -> Self:
        """Reduce multi-class predictions to the top class of each row.

        Args:
            probabilities: One row of class probabilities for each sample.
            labels: The column index of each sample's true class.

        Returns:
            The top class's probability, labelled by whether that class is correct.
        """
        rows = np.asarray(probabilities, dtype=float)
        return cls.of(rows.max(axis=1), rows.argmax(axis=1) == np.asarray(labels))

    def __len__(self) -> int:
        return len(self.p_allow)

    @property
    def threads(self) -> int:
        """The number of distinct threads."""
        return int(np.count_nonzero(np.bincount(self.thread)))

    def where(self, rows: NDArray[np.bool_]) -> Self:
        """Select rows.

        Args:
            rows: A boolean mask.

        Returns:
            The rows where the mask is true.
        """
        columns = self.p_allow, self.allowed, self.weight, self.thread, self.tool, self.rank
        return type(self)(*(column[rows] for column in columns))  # type: ignore[arg-type]

    def mean(self, values: ArrayLike) -> float:
        """Average a column.

        Args:
            values: One value for each row.

        Returns:
            The mean of `values`, weighted by `weight`.
        """
        return float(self.weight @ np.asarray(values) / self.weight.sum())


def _compute_dense_ranks(values: ArrayLike) -> NDArray[np.intp]:
    return np.unique(values, return_inverse=True)[1]
