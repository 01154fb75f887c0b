"""The precisions that a search has chosen for a model's layers. It holds nothing of the samples."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from tuner.base.abi import MAX_THREADS
from tuner.base.precision import Precision
from tuner.schema.fields import Printable

_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_MOST_LAYERS = 4000


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class LayerChoice(_Frozen):
    layer: Printable
    """Its operator and its weight's shape."""
    precision: Precision
    ms: _Amount
    float32_ms: _Amount


class Mix(_Frozen):
    """One that was tried."""

    ms: _Amount
    """Of the layers alone."""
    error: _Amount


class PrecisionPlan(_Frozen):
    model: Annotated[str, Field(pattern=r"^\w{1,64}$")]
    """A digest of its layers' operators and weights' shapes."""
    target: Printable
    threads: Annotated[int, Field(ge=1, le=MAX_THREADS)]
    tolerance: Annotated[float, Field(gt=0, lt=1)]
    error: _Amount
    """The greatest of any float output on any sample."""
    layers: Annotated[list[LayerChoice], Field(max_length=_MOST_LAYERS)]
    tried: Annotated[list[Mix], Field(max_length=_MOST_LAYERS)] = []

    @property
    def precisions(self) -> tuple[Precision, ...]:
        return tuple(layer.precision for layer in self.layers)

    @property
    def float32_ms(self) -> float:
        return sum(layer.float32_ms for layer in self.layers)

    @property
    def frontier(self) -> list[Mix]:
        """The mixes that no other beats in both time and error, the fastest first."""
        found: list[Mix] = []
        for mix in sorted(self.tried, key=lambda own: (own.ms, own.error)):
            if not found or mix.error < found[-1].error:
                found.append(mix)
        return found

    @property
    def key(self) -> tuple[str, str, int, float]:
        return self.model, self.target, self.threads, self.tolerance
