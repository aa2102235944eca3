"""Prints the GFLOP/s of fp32 matrix products on all cores, as one JSON object.

`large` is the best that torch's BLAS (MKL, unless another is preloaded) or numpy's (a recent
OpenBLAS) reaches on large squares. `layer` is torch's rate on a linear layer's three products.
"""

import json
import time
from collections.abc import Callable

import numpy
import torch

SIDE = 3072
TOKENS, HIDDEN, WIDENED = 512, 768, 3072


def best_rate(multiply: Callable[[], object], products: int, tries: int) -> float:
    seconds = []
    for _ in range(tries):
        start = time.perf_counter()
        multiply()
        seconds.append(time.perf_counter() - start)
    return 2e-9 * products / min(seconds)


def main() -> None:
    shapes = (TOKENS, HIDDEN), (HIDDEN, WIDENED), (TOKENS, WIDENED)
    x, w, y, d_x, d_w, d_y = (torch.randn(shape) for shape in 2 * shapes)
    layer = best_rate(
        lambda: (torch.mm(x, w, out=y), torch.mm(d_y, w.T, out=d_x), torch.mm(x.T, d_y, out=d_w)),
        3 * TOKENS * HIDDEN * WIDENED,
        tries=12,
    )
    a, b, c = torch.randn(3, SIDE, SIDE)
    large = max(
        best_rate(lambda: torch.mm(a, b, out=c), SIDE**3, tries=4),
        best_rate(lambda: numpy.matmul(a.numpy(), b.numpy(), out=c.numpy()), SIDE**3, tries=4),
    )
    print(json.dumps({"large": large, "layer": layer}))


if __name__ == "__main__":
    main()
