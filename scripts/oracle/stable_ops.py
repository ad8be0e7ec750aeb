"""Writes what PyTorch gives for logsumexp, softplus, logsigmoid and sort, and their gradients."""

import math

import torch
import torch.nn.functional as F
from common import FIXTURES, rounded, write_json

INF, NAN = math.inf, math.nan
EDGES = [0, -0.0, 1e-4, -1e-4, 0.3, -0.7, 2, -5, 15, -15, 19.9, 20.1, -40, 70, -70, 200, -200, 1e30, -1e30, INF, -INF, NAN]  # fmt: skip
ROWS = [[1, 2, 3], [1000, 1001, 999], [-1000, -1001, -INF], [-INF] * 3, [INF, 1, 2], [NAN, 1, 2], [INF, -INF, 0]]
TIES = [[2, NAN, -0.0, 0, 2, -INF, INF, NAN, -1], [1, 1, 1, 0, 0, 5, -3, 1, 0]]


def listed(tensor: torch.Tensor) -> list:
    """JSON has no word for what is not finite."""
    return [value if math.isfinite(value) else str(value) for value in rounded(tensor)]


def case(values: list, method: str, arguments: list, function) -> dict:
    """The gradient is that of the sum of cos(i) * y[i], from 1."""
    x = torch.tensor(values, dtype=torch.float32, requires_grad=True)
    result = function(x)
    y, indices = result if method == "sort" else (result, None)
    y.backward(torch.arange(1, y.numel() + 1).cos().view(y.shape))
    found = {"x": listed(x), "x_shape": x.shape, "y": listed(y), "y_shape": y.shape, "dx": listed(x.grad)}
    return {"method": method, "arguments": arguments} | found | ({"indices": (indices + 1).flatten().tolist()} if method == "sort" else {})  # fmt: skip


if __name__ == "__main__":
    torch.manual_seed(1)
    cube = torch.tensor(rounded(torch.randn(24) * 3)).view(2, 4, 3).tolist()
    long = (torch.randint(-20, 20, (2, 70)) / 4).tolist()
    long[1][3:9] = [NAN, INF, -INF, -0.0, 0, NAN]
    cases = [
        case(EDGES, "softplus", [], F.softplus),
        case(EDGES, "softplus", [2, 1], lambda x: F.softplus(x, 2, 1)),
        case(EDGES, "logsigmoid", [], F.logsigmoid),
        case(ROWS, "logsumexp", [-1], lambda x: x.logsumexp(-1)),
        case(cube, "logsumexp", [], lambda x: x.logsumexp((0, 1, 2))),
        case(cube, "logsumexp", [1], lambda x: x.logsumexp(0)),
        case(cube, "logsumexp", [2, True], lambda x: x.logsumexp(1, True)),
        case(cube, "sort", [2], lambda x: x.sort(dim=1, stable=True)),
        case(TIES, "sort", [1, True], lambda x: x.sort(dim=0, descending=True, stable=True)),
    ]
    for values in (TIES, long):
        cases.append(case(values, "sort", [], lambda x: x.sort(stable=True)))
        cases.append(case(values, "sort", [-1, True], lambda x: x.sort(descending=True, stable=True)))
    write_json(FIXTURES / "stable_ops.json", cases)
