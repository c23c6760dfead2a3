"""Means, losses and rows of data, as arrays.

Two conventions hold throughout. Rows run along the last axis, so a design is ``(p, n)``.
Parameters carry a leading batch axis, ``(batch, p)``, and an ordinary fit is a batch of one.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


#: What seeds NumPy's generator.
Seed = int | np.random.Generator | None
