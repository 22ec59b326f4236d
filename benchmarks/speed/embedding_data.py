"""Write the token embeddings that the benchmarks of large dictionaries read.

    python -m benchmarks.speed.embedding_data FOLDER

The embeddings are the activations of the last layer of all-MiniLM-L6-v2, which is downloaded from
Hugging Face. The text is the prose in the docstrings of installed packages. Each file has one
float16 row of length 384 per token, in random order. No paragraph contributes to two files. The
mean of the training rows is subtracted from all rows, and their mean squared norm is scaled to 1.

This script needs the packages huggingface_hub, onnxruntime and tokenizers (1.0 or later).
"""

import argparse
import ast
import importlib.util
import re
from pathlib import Path

import numpy as np

MODEL = "Xenova/all-MiniLM-L6-v2"  # the ONNX export of sentence-transformers/all-MiniLM-L6-v2
PACKAGES = ("matplotlib", "numpy", "scipy", "skimage", "sklearn")
TOKENS = {"test": 4_000, "validation": 4_000, "train": 100_000}
FEWEST_WORDS = 25
SMALLEST_FRACTION_OF_LETTERS = 0.92  # Tables, formulas and code have fewer letters and spaces.


def docstrings(package):
    folder = Path(importlib.util.find_spec(package).origin).parent
    for path in sorted(folder.rglob("*.py")):
        if "tests" not in path.parts:
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                    yield ast.get_docstring(node) or ""


def paragraphs():
    """Return paragraphs of prose. Of those that begin or end with the same words, one is kept."""
    seen, kept = set(), []
    for package in PACKAGES:
        for docstring in docstrings(package):
            for paragraph in re.split(r"\n\s*\n", docstring):
                words = paragraph.split()
                text = " ".join(words)
                letters = sum(character.isalpha() or character == " " for character in text)
                ends = {tuple(words[:8]), tuple(words[-8:])}
                is_prose = letters >= SMALLEST_FRACTION_OF_LETTERS * len(text)
                if len(words) >= FEWEST_WORDS and is_prose and seen.isdisjoint(ends):
                    seen |= ends
                    kept.append(text)
    return kept


def activations(texts):
    """Yield one matrix per text, with one row per token. [CLS] and [SEP] are left out."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = None  # The file also asks for truncation to 128 tokens, which is kept.
    encode = tokenizer.compile().encode
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # A single paragraph is too little work for several threads.
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
    for text in texts:
        ids = np.array([encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        yield model.run(["last_hidden_state"], inputs)[0][0, 1:-1]


def take_rows(matrices, count):
    taken = []
    while sum(map(len, taken)) < count:
        taken.append(next(matrices))
    return np.concatenate(taken)[:count]


def load(folder):
    """Return the training, validation and test signals, as the columns of float16 memory maps."""
    names = "train", "validation", "test"
    return [np.load(Path(folder) / f"{name}.npy", mmap_mode="r").T for name in names]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    rng = np.random.default_rng(0)
    texts = paragraphs()
    rng.shuffle(texts)
    matrices = activations(texts)
    splits = {name: take_rows(matrices, count) for name, count in TOKENS.items()}
    mean = splits["train"].mean(axis=0, dtype=np.float64)
    scale = np.sqrt(splits["train"].var(axis=0, dtype=np.float64).sum())
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in splits.items():
        np.save(folder / f"{name}.npy", ((rng.permutation(rows) - mean) / scale).astype(np.float16))
    print(f"{len(texts)} paragraphs were available. The mean had norm", end=" ")
    print(f"{np.linalg.norm(mean) / scale:.2f} in the units of the files.")


if __name__ == "__main__":
    main()
