"""Writes how the models of examples/ train in PyTorch, and what PyTorch's Muon does."""

import math

import torch
import torch.nn.functional as F
from common import FIXTURES, rounded, write_json

WIDTH, HEADS, VOCABULARY, LAYERS, LENGTH, EXPERTS, TAPS, STEPS = 8, 2, 9, 2, 12, 4, 4, 6


def sines(named: dict[str, tuple]) -> dict[str, torch.Tensor]:
    """Element i of the nth tensor, by name, is 0.5 sin(1.7 i + n), so none is stored."""
    return {
        name: (0.5 * (1.7 * torch.arange(math.prod(shape)).double() + n).sin()).view(shape).requires_grad_()
        for n, (name, shape) in enumerate(sorted(named.items()), 1)
    }


def weights(kind: str) -> dict[str, torch.Tensor]:
    named = {"tokens.weight": (VOCABULARY, WIDTH), "places.weight": (LENGTH, WIDTH)}
    layers = {"norm": (WIDTH,)}
    for block in (f"blocks.{i}." for i in range(LAYERS)):
        layers |= {block + "norm_1": (WIDTH,), block + "norm_2": (WIDTH,), block + "mixer.out": (WIDTH, WIDTH)}
        if kind == "convolution":
            layers[block + "mixer.both"], named[block + "mixer.taps"] = (2 * WIDTH, WIDTH), (TAPS, WIDTH)
        else:
            layers[block + "mixer.qkv"] = (3 * WIDTH, WIDTH)
        if kind == "moe":
            named[block + "mlp.router.weight"] = (EXPERTS, WIDTH)
        for mlp in [f"mlp.experts.{e}." for e in range(EXPERTS)] if kind == "moe" else ["mlp."]:
            layers |= {block + mlp + "up": (4 * WIDTH, WIDTH), block + mlp + "down": (WIDTH, 4 * WIDTH)}
    for name, shape in layers.items():
        named |= {name + ".weight": shape, name + ".bias": shape[:1]}
    return sines(named)


def loss_of(w: dict, kind: str, samples: list[torch.Tensor]) -> torch.Tensor:
    def norm(name, x):
        return F.layer_norm(x, (WIDTH,), w[name + ".weight"], w[name + ".bias"])

    def linear(name, x):
        return F.linear(x, w[name + ".weight"], w.get(name + ".bias"))

    def mlp(name, x):
        return linear(name + "down", F.gelu(linear(name + "up", x), approximate="tanh"))

    def mix(name, x):
        if kind == "convolution":
            values, gate = linear(name + "both", x).chunk(2, -1)
            taps = w[name + "taps"].flip(0).T[:, None]
            return F.conv1d(F.pad(values.T, (TAPS - 1, 0)), taps, groups=WIDTH).T * F.silu(gate)
        query, key = torch.arange(len(x))[:, None], torch.arange(len(x))
        mask = (key <= query) & ((query - key < 4) | (key % 4 == 0) | (kind != "masked"))
        q, k, v = linear(name + "qkv", x).unflatten(-1, (3, HEADS, -1)).permute(1, 2, 0, 3)
        return F.scaled_dot_product_attention(q, k, v, mask).transpose(0, 1).flatten(1)

    sizes, penalty = [len(ids) - 1 for ids in samples], 0
    x = torch.cat([w["tokens.weight"][ids[:-1]] + w["places.weight"][: len(ids) - 1] for ids in samples])
    for block in (f"blocks.{i}." for i in range(LAYERS)):
        mixed = [mix(block + "mixer.", part) for part in norm(block + "norm_1", x).split(sizes)]
        x = x + linear(block + "mixer.out", torch.cat(mixed))
        h = norm(block + "norm_2", x)
        if kind != "moe":
            x = x + mlp(block + "mlp.", h)
            continue
        odds = linear(block + "mlp.router", h).softmax(-1)
        chosen = F.one_hot(odds.topk(2).indices, EXPERTS).sum(1)
        gates = F.normalize(odds * chosen, p=1)
        x = x + sum(mlp(f"{block}mlp.experts.{e}.", h) * gates[:, e : e + 1] for e in range(EXPERTS))
        penalty = penalty + EXPERTS * (odds.mean(0) * chosen.sum(0) / chosen.sum()).sum()
    targets = torch.cat([ids[1:] for ids in samples])
    return F.cross_entropy(norm("norm", x) @ w["tokens.weight"].T, targets) + 0.01 * penalty


def train(kind: str, samples: list[torch.Tensor]) -> list[float]:
    w, losses = weights(kind), []
    optimizer = torch.optim.AdamW(w.values(), lr=0.02, eps=1e-5, weight_decay=0)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(w, kind, samples)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def muon(exact: bool) -> dict[str, list[float]]:
    """PyTorch iterates in bf16. With `exact`, its conversion to that type does nothing."""
    w, convert = sines({"tall": (7, 4), "wide": (3, 6)}), torch.Tensor.bfloat16
    optimizer = torch.optim.Muon(w.values(), lr=0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    torch.Tensor.bfloat16 = (lambda x: x.clone()) if exact else convert
    for _ in range(STEPS):
        optimizer.zero_grad()
        sum((tensor * 9).sin().sum() for tensor in w.values()).backward()
        optimizer.step()
    torch.Tensor.bfloat16 = convert
    return {name: rounded(tensor) for name, tensor in w.items()}


if __name__ == "__main__":
    torch.manual_seed(1)
    samples = [torch.randint(VOCABULARY, (length,)) for length in (13, 3, 6)]
    losses = {kind: train(kind, samples) for kind in ("moe", "convolution", "masked")}
    facts = {"samples": [ids.tolist() for ids in samples], "losses": losses}
    write_json(FIXTURES / "examples.json", facts | {"muon": muon(True), "muon_bf16": muon(False)})
