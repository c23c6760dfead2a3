"""What a solver needs to know of a loss. `nlinfer.families` adds the distribution behind it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple

from nlinfer.core import Array
from nlinfer.core.rows import Block


class Derivatives(NamedTuple):
    """A loss and its derivatives in the predictor, row by row.

    Attributes
    ----------
    value, slope : ndarray
        The loss, on the scale of a negative log-likelihood, and its first derivative.
    information : ndarray, optional
        The working weights: the second derivative expected under the model. None stands for ones.
    step_weights : ndarray, optional
        Positive weights with which steps converge faster than with the information.
    """

    value: Array
    slope: Array
    information: Array | None = None
    step_weights: Array | None = None


#: Names the field of `Derivatives` that weights J'WJ.
Weight = Literal["information", "step_weights"]


class StandIn(NamedTuple):
    """A loss with nearly the same optima that is defined at any mean, for the search for starts.

    It is least squares on `block`, or with a `q` that quantile's check loss.
    """

    block: Block
    q: float | None = None


class Loss(ABC):
    """An immutable, row-by-row function of a response and a predictor."""

    #: Whether the loss is linear far from the fit, so that it bounds each row's influence.
    robust: ClassVar[bool] = False
    #: Whether it has a curvature to step by, as a quantile's has not.
    smooth: ClassVar[bool] = True
    #: A summed loss that counts as zero, where the infimum may never be reached.
    floor: ClassVar[float] = 0.0
    #: The weights of iteratively reweighted least squares.
    reweighting: ClassVar[Weight] = "information"
    #: Whether its sum includes a penalty that keeps the estimates finite, as Firth's does.
    penalized: ClassVar[bool] = False
    #: Why a coefficient that `boundary` rows take to infinity has no estimate, and what to do.
    separation: ClassVar[str] = (
        "some rows are predicted perfectly (separation), so it is NaN. Merge or drop those rows, use lr_test, or use "
        "fit_regularized."
    )

    @abstractmethod
    def derivatives(self, block: Block, eta: Array) -> Derivatives:
        """Return the loss of each row at a weight of one, and its derivatives; NaN outside its domain."""

    @abstractmethod
    def curvature(self, block: Block, eta: Array) -> Array | None:
        """Return the observed second derivative; None stands for ones."""

    @abstractmethod
    def start(self, block: Block) -> Array:
        """Return a finite predictor close to each response."""

    def weights(self, derivatives: Derivatives, weight: Weight) -> Array | None:
        """Return the named weights among `derivatives`."""
        own = weight == "step_weights" and not self.fisher_scoring and derivatives.step_weights is not None
        return derivatives.step_weights if own else derivatives.information

    @property
    def fisher_scoring(self) -> bool:
        """Whether steps are weighted by the information. Any step weights are then ignored."""
        return False

    @property
    def convex(self) -> bool:
        """Whether it is known to be convex in the predictor."""
        return False

    @property
    def can_leave_support(self) -> bool:
        """Whether some finite predictors stand for a mean that the response cannot have."""
        return False

    @property
    def coupled(self) -> bool:
        """Whether the objective is more than a sum over rows, and so comes from `summed`."""
        return False

    def summed(self, problem: Any, params: Array, weight: Weight | None) -> tuple[Array, ...]:
        """Return the ``derivatives`` of a `Problem` whose loss is this one, if it is `coupled`."""
        raise NotImplementedError

    def settled(self, problem: Any, params: Array) -> Loss:
        """Return the loss with any parameter of its own held where it best suits a `Problem` at `params`."""
        return self

    def check_residuals(self, purpose: str) -> None:
        """Refuse a `purpose` that needs each row's residual, if some rows have none."""
        return

    @property
    def quadratic(self) -> bool:
        """Whether this is half the squared difference of response and predictor."""
        return False

    @property
    def restricts_predictor(self) -> bool:
        """Whether the loss is undefined at some finite predictors, as at a negative rate."""
        return False

    def stand_in(self, block: Block) -> StandIn:
        """Return what the search for a curve's starts minimises instead."""
        return StandIn(block)

    def boundary(self, block: Block) -> Array | None:
        """Return -1 or 1 for a row whose loss keeps falling as its predictor falls or rises, and otherwise 0.

        None says that no row can be such, so that there is no separation.
        """
        return None

    @property
    def receding(self) -> tuple[int, ...]:
        """The signs that `boundary` can return."""
        return ()

    def members(self, index: slice | Array) -> Loss:
        """Select members of a batch, where each has a setting of its own."""
        return self
