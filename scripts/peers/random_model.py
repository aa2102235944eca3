"""Saves a model with the weights that transformers draws.

usage: random_model.py FOLDER <CONFIG_JSON
"""

import json
import sys
from typing import Any

import torch
import transformers


def auto_class(config: Any) -> Any:
    if "Classification" in (config.architectures or [""])[0]:
        return transformers.AutoModelForSequenceClassification
    return transformers.AutoModelForCausalLM


def main() -> None:
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**json.load(sys.stdin))
    auto_class(config).from_config(config).save_pretrained(sys.argv[1])


if __name__ == "__main__":
    main()
