"""The messages that cross the cuts between the chunks of one sequence.

Most chains forget, so that a short window beside a cut settles its message, and chunks can be smoothed in any order.
Any other message is carried over from the next cut along, and kept. Which way is taken depends on the data alone.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from threading import Lock

import numpy as np

from emfit.arrays import Floats, log
from emfit.model.chunks import Chunk
from emfit.model.latent.passes import Steps, log_forgetting, log_forward

Densities = Callable[[Chunk], Floats]  # log-densities (..., k, entries); may hold -inf, and a missing step is 0

_EARLIER, _LATER = -1, 1
_WINDOWS = 1 << 8, 1 << 11, 1 << 14, 1 << 17
_CHUNKS_HELD = 6  # neighbours are wanted again at once, and a store need not read them twice


def no_messages(models: int, k: int) -> Floats:
    """The messages for a chunk of whole sequences."""
    messages = np.zeros((models, 2, k))
    messages[:, 0] = -np.log(k)
    return messages


class Cuts:
    """The cuts of some chunks under a batch of models (B, ...). Safe to share between threads.

    A message from later rows is found as one from earlier rows is, with time reversed and the transitions transposed.
    """

    def __init__(self, start: Floats, transitions: Floats, chunks: Sequence[Chunk], densities: Densities) -> None:
        self.chunk = lru_cache(_CHUNKS_HELD)(chunks.__getitem__)
        self._count, self._densities = len(chunks), densities
        self._start = {_EARLIER: start, _LATER: np.ones_like(start)}
        self._moves = {_EARLIER: transitions, _LATER: transitions.mT}
        self._locks = {_EARLIER: Lock(), _LATER: Lock()}
        self._carried: dict[tuple[int, int], Floats] = {}

    def messages(self, i: int) -> Floats:
        """The messages into a chunk, as `passes.forward_backward` takes them."""
        messages = no_messages(*self._start[_EARLIER].shape)
        if self._continues(i):
            messages[:, 0] = self._message(i - 1, _EARLIER)
        if self._continues(i + 1):
            next_row = self._message(i + 1, _LATER)
            future = np.logaddexp.reduce(log(self._moves[_EARLIER]) + next_row[:, None, :], axis=2)
            messages[:, 1] = future - future.max(axis=1, keepdims=True, initial=-1e308)
        return messages

    def _continues(self, i: int) -> bool:
        return 0 < i < self._count and not (self.chunk(i).rows and 0 in self.chunk(i).starts[:1])

    def _message(self, source: int, side: int) -> Floats:
        """The message out of the chunk `source`, which lies on this side of the cut."""
        if (message := self._settled(source, side)) is not None:
            return message
        with self._locks[side]:
            trail = [] if (source, side) in self._carried else [source]
            while (message := self._settled(source + side * len(trail), side)) is None:
                trail.append(source + side * len(trail))
            for i in reversed(trail):
                message = self._carried[i, side] = self._carry(self.chunk(i), side, message)
        return message

    def _settled(self, source: int, side: int) -> Floats | None:
        """The message, if it is known or the chunk that it comes from is enough to tell."""
        if (source, side) in self._carried:
            return self._carried[source, side]
        chunk, k = self.chunk(source), self._start[side].shape[1]
        if side == _EARLIER:
            bounded = not self._continues(source) or chunk.starts.any()
            rows = chunk.rows - int(chunk.starts.max(initial=0))
        else:
            bounded = not self._continues(source + 1) or chunk.starts.any()
            rows = int(chunk.starts.min(initial=chunk.rows))
        limit = min(rows - 1, max(_WINDOWS[0], chunk.rows // k))  # a window costs k times as much a row as a pass
        for size in sorted({min(size, limit) for size in _WINDOWS if limit > 0}):
            table = self._densities(_beside(chunk, side, size))[..., ::-side]
            found = [log_forgetting(*model) for model in zip(self._moves[side], table, strict=True)]
            if all(message is not None for message in found):
                return np.array(found)
        return self._carry(_beside(chunk, side, rows), side, None) if bounded else None

    def _carry(self, chunk: Chunk, side: int, incoming: Floats | None) -> Floats:
        """Take a message through rows of one sequence. With none coming in, the sequence begins or ends here."""
        start, begins = self._start[side], np.zeros(chunk.rows, np.uint8)
        begins[:1] = incoming is None
        tables = chunk.by_row(self._densities(chunk))[..., ::-side]
        models = zip(start, self._moves[side], tables, log(start) if incoming is None else incoming, strict=True)
        rows = np.empty(0, np.uint16)
        return np.array(
            [log_forward(p, moves, Steps(table, rows, begins), logs)[0][-1].copy() for p, moves, table, logs in models]
        )


def _beside(chunk: Chunk, side: int, rows: int) -> Chunk:
    """The rows next to the cut, of a chunk on this side of it."""
    return chunk.window(chunk.rows - rows, chunk.rows) if side == _EARLIER else chunk.window(0, rows)
