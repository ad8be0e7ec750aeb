"""Writes the loss and gradients of the chain-of-thought model, written out in PyTorch."""

import math

import torch
import torch.nn.functional as F
from common import FIXTURES, rounded, write_json

WIDTH, HEADS, VOCABULARY, LAYERS = 12, 3, 9, 2


def weights() -> dict[str, torch.Tensor]:
    """Element i of the nth tensor, by name, is 0.5 sin(1.7 i + n), so none is stored."""
    shapes = {"output": (VOCABULARY, WIDTH), "first_norm": (WIDTH,), "last_norm": (WIDTH,)}
    sizes = {"norm1": (WIDTH,), "norm2": (WIDTH,), "qkv": (3 * WIDTH, WIDTH), "out": (WIDTH, WIDTH)}
    for i in range(LAYERS):
        for name, shape in (sizes | {"up": (4 * WIDTH, WIDTH), "down": (WIDTH, 4 * WIDTH)}).items():
            shapes[f"blocks.{i}.{name}"] = shape
    named = {"tokens.weight": (VOCABULARY, WIDTH)}
    for name, shape in shapes.items():
        named |= {name + ".weight": shape, name + ".bias": shape[:1]}
    return {
        name: (0.5 * (1.7 * torch.arange(math.prod(shape)).double() + n).sin()).view(shape).requires_grad_()
        for n, (name, shape) in enumerate(sorted(named.items()), 1)
    }


def summed_loss(w: dict, ids: torch.Tensor, alibi: bool) -> torch.Tensor:
    def norm(name, x):
        return F.layer_norm(x, (WIDTH,), w[name + ".weight"], w[name + ".bias"])

    def linear(name, x):
        return F.linear(x, w[name + ".weight"], w[name + ".bias"])

    place = torch.arange(len(ids) - 1).double()
    angles = place[:, None] * 10000 ** (-torch.arange(0, WIDTH, 2) / WIDTH)
    x = w["tokens.weight"][ids[:-1]]
    x = norm("first_norm", x if alibi else x + torch.stack([angles.sin(), angles.cos()], -1).flatten(1))
    back = place[:, None] - place
    slopes = 2 ** (-8 * torch.arange(1, HEADS + 1) / HEADS) * alibi
    bias = (-back * slopes[:, None, None]).masked_fill(back < 0, -math.inf)
    for block in (f"blocks.{i}." for i in range(LAYERS)):
        q, k, v = linear(block + "qkv", norm(block + "norm1", x)).unflatten(-1, (3, HEADS, -1)).permute(1, 2, 0, 3)
        mixed = (q @ k.mT / math.sqrt(WIDTH / HEADS) + bias).softmax(-1) @ v
        x = x + linear(block + "out", mixed.transpose(0, 1).flatten(1))
        x = x + linear(block + "down", F.gelu(linear(block + "up", norm(block + "norm2", x)), approximate="tanh"))
    return F.cross_entropy(linear("output", norm("last_norm", x)), ids[1:], reduction="sum")


if __name__ == "__main__":
    torch.manual_seed(1)
    samples, cases = [torch.randint(VOCABULARY, (length,)) for length in (11, 4)], []
    for alibi in (False, True):
        w = weights()
        loss = sum(summed_loss(w, ids, alibi) for ids in samples) / 13
        loss.backward()
        gradients = {name: rounded(tensor.grad.flatten()[:6]) for name, tensor in w.items()}
        cases.append({"alibi": alibi, "loss": loss.item(), "gradients": gradients})
    write_json(FIXTURES / "reasoner.json", {"samples": [ids.tolist() for ids in samples], "cases": cases})
