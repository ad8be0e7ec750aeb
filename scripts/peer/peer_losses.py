#!/usr/bin/env python3
"""Trains a model of `transformers` from random weights in bf16, for gpu-check to compare with.

It writes the weights and the batches into a folder, prints "ready", and awaits a line of input
before it touches the device. Then it prints one JSON line, as scripts/gpu/train.lua does.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers as hf
from torch.nn.utils.rnn import pad_sequence

STEPS, WEIGHT_DECAY, UNSCORED = 20, 0.1, -100


def gpt2(small: bool):
    shape = dict(vocab_size=131, n_positions=40, n_embd=64, n_layer=1, n_head=1) if small else {}
    return hf.GPT2LMHeadModel(hf.GPT2Config(
        **shape, activation_function="gelu_pytorch_tanh", resid_pdrop=0.0, embd_pdrop=0.0,
        attn_pdrop=0.0, bos_token_id=None, eos_token_id=None,
    ))  # fmt: skip


def llama(small: bool):
    vocab, width, inner, layers, heads = (131, 64, 72, 1, 2) if small else (32000, 1024, 2816, 8, 8)
    return hf.LlamaForCausalLM(hf.LlamaConfig(
        vocab_size=vocab, hidden_size=width, intermediate_size=inner, num_hidden_layers=layers,
        num_attention_heads=heads, num_key_value_heads=1 if small else 2,
    ))  # fmt: skip


def t5(small: bool):
    shape = dict(vocab_size=131, d_model=32, d_ff=64, num_layers=1, num_heads=1) if small else {}
    config = hf.T5Config(**shape, dropout_rate=0.0, decoder_start_token_id=0)
    return hf.T5ForConditionalGeneration(config)


# A model's maker, its samples a step, their length, and the learning rate.
JOBS = {"gpt2": (gpt2, 32, 1024, 1e-4), "llama": (llama, 8, 2048, 1e-4), "t5": (t5, 32, 512, 3e-4)}
SMALL_JOB = 4, 38, 1.5e-3


def text(vocab: int, length: int) -> list[int]:
    """Ids that can be learnt: they follow Zipf's law from the last one down, and come in pairs."""
    first = vocab - ((vocab - 2) ** torch.rand(length)).long()
    return torch.stack([first, first * 7 % (vocab - 2) + 2], 1).flatten()[:length].tolist()


def sample(config, length: int) -> dict:
    if not config.is_encoder_decoder:
        return {"ids": text(config.vocab_size, length + 1)}
    source = text(config.vocab_size, int(torch.randint(length // 2, length + 1, ())))
    return {"source": source, "ids": [config.decoder_start_token_id] + source[: len(source) // 2]}


def tensors(samples: list[dict], device: str) -> tuple[dict, torch.Tensor]:
    def padded(lists, value: int) -> torch.Tensor:
        return pad_sequence([torch.tensor(ids) for ids in lists], True, value).to(device)

    tokens = padded((s["ids"][:-1] for s in samples), 0)
    targets = padded((s["ids"][1:] for s in samples), UNSCORED)
    if "source" not in samples[0]:
        return {"input_ids": tokens}, targets
    source = padded((s["source"] for s in samples), 0)
    return {"input_ids": source, "attention_mask": source != 0, "decoder_input_ids": tokens}, targets


def train(model, batches: list, lr: float, device: str) -> dict:
    groups = [
        {"params": [w for w in model.parameters() if w.dim() >= 2], "weight_decay": WEIGHT_DECAY},
        {"params": [w for w in model.parameters() if w.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer, losses, norms, times = torch.optim.AdamW(groups, lr=lr, fused=True), [], {}, []
    for samples in batches:
        inputs, targets = tensors(samples, device)
        start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16):
            logits = model(**inputs, use_cache=False).logits
        loss = F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), ignore_index=UNSCORED)
        del logits
        loss.backward()
        norms = norms or {name: w.grad.norm().item() for name, w in model.named_parameters()}
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # waits for the device
        times.append(time.perf_counter() - start)
    return {"losses": losses, "grad_norms": norms, "step_ms": statistics.median(times) * 1e3}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=JOBS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--small", action="store_true", help="sizes for the emulator")
    parser.add_argument("--shrink", type=int, default=1, help="divides the batch size")
    args = parser.parse_args()

    torch.manual_seed(1)
    hf.utils.logging.disable_progress_bar()
    make, *job = JOBS[args.model]
    count, length, lr = SMALL_JOB if args.small else job
    model, count = make(args.small), max(1, count // args.shrink)
    with torch.no_grad():  # biases of 0 and gains of 1 would hide a kernel that ignores them
        for weight in model.parameters():
            if weight.dim() == 1:
                weight.add_(torch.randn_like(weight) * 0.05)
    model.save_pretrained(args.folder)
    batches = [[sample(model.config, length) for _ in range(count)] for _ in range(STEPS)]
    settings = {"lr": lr, "weight_decay": WEIGHT_DECAY}
    (args.folder / "job.json").write_text(json.dumps({"settings": settings, "batches": batches}))
    print(f"{model.num_parameters():,} weights, and {STEPS} steps of {count} x {length:,} tokens")
    print("ready", flush=True)
    sys.stdin.readline()
    print(json.dumps(train(model.to(args.device).train(), batches, lr, args.device)), flush=True)


if __name__ == "__main__":
    main()
