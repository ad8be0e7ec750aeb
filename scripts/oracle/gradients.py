"""Writes every gradient of the tiny models that decoders.py and t5.py wrote, and log-probabilities."""

import json

import torch
import transformers as hf
from common import FIXTURES
from safetensors.torch import save_file

CAP = 1.5


def scored_logits(model, expected: dict) -> tuple[torch.Tensor, torch.Tensor]:
    if "ids" in expected:
        ids = torch.tensor(expected["ids"])
        return model(ids[:, :-1]).logits.flatten(0, 1), ids[:, 1:].flatten()
    pairs = [(torch.tensor([source]), torch.tensor([target])) for source, target in expected["batches"][0]]
    logits = [model(input_ids=source, labels=target).logits[0] for source, target in pairs]
    return torch.cat(logits), torch.cat([target[0] for _, target in pairs])


def write(name: str, capped: bool) -> None:
    """The mean loss's gradients and, with a cap, those of the sum of sin(i) * log_probs[i], from 1."""
    folder = FIXTURES / "models" / name
    kind = hf.T5ForConditionalGeneration if name.startswith("t5") else hf.AutoModelForCausalLM
    model = kind.from_pretrained(folder, dtype=torch.float32).eval()
    names, weights = zip(*model.named_parameters())
    logits, targets = scored_logits(model, json.loads((folder / "expected.json").read_text()))
    rows = torch.arange(len(targets))
    tensors = {"log_probs": logits.log_softmax(-1)[rows, targets]}
    totals = {"loss": -tensors["log_probs"].mean()}
    if capped:
        tensors["capped_log_probs"] = (CAP * (logits / CAP).tanh()).log_softmax(-1)[rows, targets]
        totals["capped"] = (tensors["capped_log_probs"] * (rows + 1).sin()).sum()
    for prefix, total in totals.items():
        gradients = torch.autograd.grad(total, weights, retain_graph=True)
        tensors |= {f"{prefix}/{key}": gradient for key, gradient in zip(names, gradients)}
    (FIXTURES / "gradients").mkdir(exist_ok=True)
    tensors = {key: tensor.detach().contiguous() for key, tensor in tensors.items()}
    save_file(tensors, FIXTURES / "gradients" / f"{name}.safetensors")


if __name__ == "__main__":
    for model_name in ("gpt2", "llama3", "qwen2", "qwen3", "t5", "t5-gated"):
        write(model_name, capped=model_name in ("qwen2", "t5-gated"))
