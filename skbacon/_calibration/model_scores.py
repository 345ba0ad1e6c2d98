"""The Pipeline step from a model without an output layer to its scores."""

from typing import Any

from skbacon._calibration.transformers import OutputTransformer
from skbacon._core.naming import stored
from skbacon._core.options import Options
from skbacon._core.rows import Step


@stored
class ModelScores(OutputTransformer):
    """A model's scores as it `returns` them.

    :class:`LogitTransformer` must guess a logit for a probability of 0. After this step, the
    calibrator fits what it stands for.
    """

    _prefix = "score"

    def __init__(
        self,
        network: Any = None,
        *,
        returns: str = "logits",
        batch_size: int = 256,
        outputs: Any = None,
        position: str | None = None,
    ) -> None:
        self.network = network
        self.returns = returns
        self.batch_size = batch_size
        self.outputs = outputs
        self.position = position

    def _options(self) -> Options:
        return Options(None, self.batch_size, self.outputs, self.position, self.returns)

    def _steps(self) -> list[Step]:
        return []
