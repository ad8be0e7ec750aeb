"""Writes a tiny T5 of each kind with `transformers`, and what it computes with them."""

import sacrebleu
import torch
import transformers as hf
from common import FIXTURES, adamw, fresh_folder, shake, write_json

VOCABULARY, END = 19, 1
SHARED = {
    "vocab_size": VOCABULARY, "d_model": 8, "d_kv": 3, "num_heads": 2, "d_ff": 10, "num_layers": 2,
    "num_decoder_layers": 1, "dropout_rate": 0.0, "decoder_start_token_id": 0,
    "relative_attention_num_buckets": 8, "relative_attention_max_distance": 12,
}  # fmt: skip
KINDS = {"t5": {}, "t5-gated": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}}


def random_text() -> list[int]:
    return torch.randint(2, VOCABULARY, (torch.randint(1, 18, ()),)).tolist() + [END]


def padded(lists: list[list[int]], value: int) -> torch.Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(ids) for ids in lists], True, value)


def outputs(model, sources: list[list[int]], beams: int) -> list[list[int]]:
    settings = {"num_beams": beams, "max_new_tokens": 12, "do_sample": False}
    lists = [model.generate(torch.tensor([ids]), **settings)[0, 1:].tolist() for ids in sources]
    return [ids[: ids.index(END)] if END in ids else ids for ids in lists]


def write_model(name: str, settings: dict) -> None:
    torch.manual_seed(2)
    model, folder = hf.T5ForConditionalGeneration(hf.T5Config(**SHARED, **settings)), fresh_folder(f"models/{name}")
    if settings:
        model.lm_head.weight = torch.nn.Parameter(torch.randn(VOCABULARY, 8) * 0.3)
    shake(model)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    batches = [[(random_text(), random_text()) for _ in range(3)] for _ in range(10)]
    optimizer, steps = adamw(model.train(), 0.02, 0.1), []
    for batch in batches:
        sources, targets = padded([s for s, _ in batch], 0), padded([t for _, t in batch], -100)
        loss = model(input_ids=sources, attention_mask=sources != 0, labels=targets).loss
        loss.backward()
        steps.append([loss.item(), torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()])
        optimizer.step()
        optimizer.zero_grad()
    sources = [source for batch in batches[:4] for source, _ in batch]
    decoded = {"greedy": outputs(model.eval(), sources, 1), "beams": outputs(model, sources, 4)}
    write_json(folder / "expected.json", {"batches": batches, "steps": steps} | decoded)


def write_scores() -> None:
    pairs = [
        ("Das kostet 3,50 Euro, nicht 3.5-4.", "Das kostet 3,50 Euro und nicht 3.5 - 4!"),
        ("Tom's „Bücher“ &amp; E-Mails (neu)...", "Tom's Bücher\u00a0& E-Mails (alt)."),
        ("", "Nichts."), ("Ja ja ja ja", "Ja"), ("a b c d e", "e d c b a"), ("x", "y"),
    ]  # fmt: skip
    cases = []
    for chosen in (pairs, pairs[:1], pairs[1:4], pairs[4:5], pairs[5:]):
        texts, references = map(list, zip(*chosen))
        bleu, chrf = sacrebleu.corpus_bleu(texts, [references]), sacrebleu.corpus_chrf(texts, [references])
        cases.append({"outputs": texts, "references": references, "bleu": bleu.score, "chrf": chrf.score})
    write_json(FIXTURES / "scores.json", cases)


if __name__ == "__main__":
    for name, settings in KINDS.items():
        write_model(name, settings)
    write_scores()
