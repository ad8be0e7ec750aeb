"""What the scripts that write spec/fixtures share."""

import json
import shutil
from pathlib import Path

import torch

FIXTURES = Path(__file__).resolve().parents[2] / "spec" / "fixtures"


def fresh_folder(name: str) -> Path:
    folder = FIXTURES / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def rounded(tensor: torch.Tensor) -> list[float]:
    return [float(f"{value:.7g}") for value in tensor.detach().flatten().tolist()]


def shake(model: torch.nn.Module, deviation: float = 0.3) -> None:
    """Large weights, and gains and biases away from 1 and 0, so that every part shows."""
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * deviation)


def adamw(model: torch.nn.Module, lr: float, decay: float, **settings) -> torch.optim.Optimizer:
    groups = [
        {"params": [w for w in model.parameters() if w.dim() >= 2], "weight_decay": decay},
        {"params": [w for w in model.parameters() if w.dim() < 2], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=lr, eps=1e-5, **settings)
