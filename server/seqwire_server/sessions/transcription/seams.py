"""Where to change from one window's frames to the next one's."""

import numpy as np
from numpy.typing import NDArray


def find_seam(before: NDArray[np.int32], after: NDArray[np.int32], blank: int) -> int:
    """The first frame to take from the later window, given both best paths over their overlap.

    Two windows may put a token a few frames apart, and a seam between those places would drop or
    repeat it. So the seam is where they agree on the frames at either side, on the last token and
    on the next, and then as far from any token as can be. It is in the middle half of the overlap,
    where both have context.
    """
    count = min(len(before), len(after))
    paths, frames = np.array([before[:count], after[:count]]), np.arange(count)
    seams = frames[max(count // 4, 1) : count - count // 4]
    if not len(seams):
        return 0
    is_token = paths != blank
    lasts = np.maximum.accumulate(np.where(is_token, frames, 0), 1)[:, seams - 1]
    nexts = np.minimum.accumulate(np.where(is_token, frames, count - 1)[:, ::-1], 1)
    nexts = nexts[:, ::-1][:, seams]
    around = [paths[:, seams - 1], paths[:, seams]]
    around += [np.take_along_axis(paths, places, 1) for places in (lasts, nexts)]
    agreements = np.sum([first == second for first, second in around], 0)
    clearance = np.minimum(seams - 1 - lasts.max(0), nexts.min(0) - seams)
    return int(seams[np.lexsort((-abs(seams - count // 2), clearance, agreements))[-1]])
