"""The tokenizers package beside zf-train, for bench/tokenize and accept/tokens.

tokenizing.py time REFERENCE RECORDS    seconds to load, and to encode the texts as one batch
tokenizing.py compare REFERENCE TEXT    counts the ids, and those of --print-tokens on stdin
                                             that differ
"""

import itertools
import json
import sys
import time
from pathlib import Path

from tokenizers import Tokenizer


def time_batch(reference: str, records: Path) -> dict[str, float]:
    with records.open() as lines:
        texts = [json.loads(line)["text"] for line in lines]
    start = time.perf_counter()
    tokenizer = Tokenizer.from_file(reference)
    loaded = time.perf_counter()
    encodings = tokenizer.encode_batch_fast(texts)
    encoded = time.perf_counter()
    return {"load": loaded - start, "encode": encoded - loaded, "texts": len(encodings)}


def compare(reference: str, text: Path) -> dict[str, float]:
    whole = text.read_bytes().decode("utf-8-sig").replace("\r\n", "\n")
    expected = Tokenizer.from_file(reference).encode_batch_fast([whole])[0].ids
    windows = [json.loads(line)["input_ids"] for line in sys.stdin]
    if len(expected) % len(windows[0]) == 1:
        expected.pop()  # a last window of one token has nothing to predict
    pairs = itertools.zip_longest(expected, itertools.chain(*windows))
    return {"ids": len(expected), "different": sum(a != b for a, b in pairs)}


if __name__ == "__main__":
    command = {"time": time_batch, "compare": compare}[sys.argv[1]]
    print(json.dumps(command(sys.argv[2], Path(sys.argv[3]))))
