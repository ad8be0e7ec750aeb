"""Times peer_torch.py's step under DistributedDataParallel on gloo, one thread a rank.

    torch-python peer_ddp.py gpt2 2
"""

import json
import statistics
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from peer_torch import WORKLOADS, Decoder


def train(rank: int, ranks: int, name: str, meeting: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{meeting}", rank=rank, world_size=ranks)
    w = WORKLOADS[name]
    model = torch.nn.parallel.DistributedDataParallel(Decoder(w), gradient_as_bucket_view=True)
    optimizer, times = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True), []
    for _ in range(2 + 3):
        source, target = torch.randint(w.vocab, (2, w.batch // ranks, w.length))
        start = time.perf_counter()
        model(source, target).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - start)
    if rank == 0:
        print(json.dumps({"workload": name, "ranks": ranks, "step_ms": statistics.median(times[2:]) * 1e3}))
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        ranks = int(sys.argv[2])
        torch.multiprocessing.spawn(train, (ranks, sys.argv[1], folder + "/meeting"), ranks)
