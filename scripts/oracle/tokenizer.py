"""Trains tiny tokenizers with the reference libraries, and writes the ids that they give."""

import io

import sentencepiece
from common import FIXTURES, fresh_folder, write_json
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

CORPUS = (FIXTURES.parents[1] / "LICENSE").read_text().splitlines() + ["it's 2024, we'll    see “né”"] * 9
TEXTS = [
    "", " ", "the software  is   provided \n\n\n as is", "It's I'LL we've don't 'tis",
    "  leading and trailing  ", "tabs\t\tand\r\nlines\n", "12345 3.14 2024x", "“quoted” — né",
    "e\u0301 a\u0308\u0323 combining", "👩‍👩‍👧 🙂", "漢字とかな。\n한글", "a\u00a0\u2003b\u180e c\x1c d",
    "one<|endoftext|>two <|endoftext|> three<|endoftext", "software" * 40, "!!!???...\n\n/path",
]  # fmt: skip
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES = pre.ByteLevel(add_prefix_space=False)
KINDS = {
    "gpt2": BYTES,
    "digits": pre.Sequence([pre.Digits(individual_digits=True), BYTES]),
    "split": pre.Sequence(
        [pre.Split(Regex(LLAMA3), "isolated"), pre.ByteLevel(add_prefix_space=False, use_regex=False)]
    ),
}


def write_bpe(kind: str) -> None:
    folder = fresh_folder(f"tokenizers/{kind}")
    tokenizer = Tokenizer(models.BPE(ignore_merges=kind == "split"))
    tokenizer.pre_tokenizer, tokenizer.decoder = KINDS[kind], decoders.ByteLevel()
    alphabet = pre.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, special_tokens=["<|endoftext|>"])
    tokenizer.train_from_iterator(CORPUS, trainer)
    if kind == "split":
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.add_special_tokens(["<s>"])
        start = [("<s>", tokenizer.token_to_id("<s>"))]
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=start)
    if kind == "gpt2":
        tokenizer.model.save(str(folder))
    else:
        tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    ids = [tokenizer.encode(text, add_special_tokens=False).ids for text in TEXTS]
    write_json(folder / "expected.json", list(zip(TEXTS, ids)))


def write_sentencepiece() -> None:
    folder, model = fresh_folder("tokenizers/spiece"), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS), model_writer=model, vocab_size=120, pad_id=0, eos_id=1,
        unk_id=2, bos_id=-1, normalization_rule_name="identity", minloglevel=2,
    )  # fmt: skip
    (folder / "spiece.model").write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    write_json(folder / "expected.json", [(text, processor.encode(text)) for text in TEXTS])


if __name__ == "__main__":
    for kind in KINDS:
        write_bpe(kind)
    write_sentencepiece()
