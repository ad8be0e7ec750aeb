"""Times an epoch in eager PyTorch, padded as the original scripts pad.

    torch-python peer_padded.py t5 MODEL_FOLDER PAIRS.tsv BATCH DTYPE     # to each batch's longest
    torch-python peer_padded.py t5_finetune MODEL_FOLDER PAIRS.tsv BATCH DTYPE    # to 128
    torch-python peer_padded.py cot WIDTH TRAIN_DATA.txt BATCH DTYPE      # to 120, with dropout 0.1
"""

import json
import random
import sys
import time
from pathlib import Path

import torch
import transformers as hf
from peer_torch import Decoder, Workload

job, model_name, path, size, dtype = sys.argv[1:]
lines = Path(path).read_text().splitlines()
random.shuffle(lines)
groups = [lines[i : i + int(size)] for i in range(0, len(lines), int(size))]

if job == "cot":
    model = Decoder(Workload(3, 4, int(model_name), 21, int(size), 120, 0.1))
    batches = [dict(zip(("source", "target"), torch.randint(21, (2, len(g), 120)))) for g in groups]
else:
    model = hf.T5ForConditionalGeneration.from_pretrained(model_name)
    tokenizer, batches = hf.AutoTokenizer.from_pretrained(model_name), []
    padding = {"padding": "longest" if job == "t5" else "max_length", "max_length": 128}
    for group in groups:
        sources, targets = map(list, zip(*(line.split("\t") for line in group)))
        batches.append(tokenizer(sources, text_target=targets, truncation=True, return_tensors="pt", **padding))

optimizer, times = torch.optim.AdamW(model.train().parameters(), lr=1e-4, fused=True), []
for batch in batches[:1] + batches:
    start = time.perf_counter()
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bf16"):
        result = model(**batch)
    (result if job == "cot" else result.loss).backward()
    optimizer.step()
    optimizer.zero_grad()
    times.append(time.perf_counter() - start)
print(json.dumps({"job": job, "dtype": dtype, "steps": len(batches), "epoch_s": round(sum(times[1:]), 2)}))
