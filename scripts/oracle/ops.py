"""Writes what PyTorch's optimizers and element-wise functions give."""

import torch
import torch.nn.functional as F
from common import FIXTURES, rounded, write_json

OPTIMIZERS = [
    (torch.optim.AdamW, {"optimizer": "adamw", "weight_decay": 0.1}, {"weight_decay": 0.1}),
    (torch.optim.Adam, {"optimizer": "adam", "weight_decay": 0.1}, {"weight_decay": 0.1}),
    (torch.optim.SGD, {"optimizer": "sgd"}, {}),
    (torch.optim.SGD, {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.1}, {"momentum": 0.9, "weight_decay": 0.1}),
    (torch.optim.SGD, {"optimizer": "sgd", "momentum": 0.9, "nesterov": True}, {"momentum": 0.9, "nesterov": True}),
]  # fmt: skip
FUNCTIONS = {
    name: getattr(torch, name)
    for name in "neg abs sign floor exp sin cos tanh sigmoid erf relu".split()
} | {"gelu": lambda x: F.gelu(x, approximate="tanh"), "gelu_erf": F.gelu, "silu": F.silu}


def minimise(make, settings: dict, start: torch.Tensor) -> list[float]:
    """Five clipped steps on the sum of w^4."""
    weights = start.clone().requires_grad_()
    optimizer = make([weights], lr=0.05, **settings)
    for _ in range(5):
        optimizer.zero_grad()
        (weights**4).sum().backward()
        torch.nn.utils.clip_grad_norm_([weights], 5.0)
        optimizer.step()
    return rounded(weights)


if __name__ == "__main__":
    torch.manual_seed(1)
    start = torch.tensor(rounded(torch.randn(3, 7))).view(3, 7)
    x = torch.tensor(rounded(torch.cat([torch.randn(14) * 2, torch.tensor([0, 1e-3, -12, 12, 60])])))
    write_json(FIXTURES / "ops.json", {
        "start": rounded(start),
        "optimizers": [{"settings": ours, "end": minimise(make, theirs, start)} for make, ours, theirs in OPTIMIZERS],
        "x": rounded(x),
        "functions": {name: rounded(function(x)) for name, function in FUNCTIONS.items()},
    })  # fmt: skip
