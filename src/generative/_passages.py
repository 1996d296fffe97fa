"""How long summed returns take to pass a threshold."""

import numpy as np
from numba import njit

from calib.pricing import Floats, Ints


@njit(cache=True, nogil=True)
def passage_counts(returns: Floats, threshold: float, horizon: int) -> Ints:
    """Count each path's start days by the days that their sum takes to reach `threshold`.

    Column d - 1 counts a wait of d days. Only days followed by a whole `horizon` are starts.
    """
    paths, days = returns.shape
    counts = np.zeros((paths, horizon), np.int64)
    level = np.zeros(days + 1)
    # The running records after a start: the later the day, the higher, and the deeper in the stack.
    records = np.empty(days + 1, np.int64)
    for path in range(paths):
        level[1:] = np.cumsum(returns[path])
        size = 0
        for start in range(days, -1, -1):
            low, high = 0, size
            while low < high:
                middle = (low + high) // 2
                if level[records[middle]] >= level[start] + threshold:
                    low = middle + 1
                else:
                    high = middle
            if low and start <= days - horizon and records[low - 1] - start <= horizon:
                counts[path, records[low - 1] - start - 1] += 1
            while size and level[records[size - 1]] <= level[start]:
                size -= 1
            records[size] = start
            size += 1
    return counts
