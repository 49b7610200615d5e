"""The interface of a sink."""

from abc import ABC, abstractmethod

from runtime.sources import Frame
from runtime.structures import Result


class Sink(ABC):
    """Consumes each frame of a run with its result, in order."""

    @abstractmethod
    def write(self, frame: Frame, result: Result) -> None:
        """Consume ``frame`` and ``result``. The images of ``frame`` are shared, and must not be modified."""

    def close(self) -> None:  # noqa: B027
        """Finalize the output. It is also called after an error."""
