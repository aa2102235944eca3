"""Runs `accelerate estimate-memory` on a local model folder.

usage: estimate_memory.py FOLDER

The command asks the hub for a model's metadata even when it is given a folder. Here that request is
answered at once, which can only favour it; the rest is the command's own code.
"""

import sys
from types import SimpleNamespace
from unittest.mock import patch

from accelerate.commands import estimate

if __name__ == "__main__":
    arguments = estimate.estimate_command_parser().parse_args(sys.argv[1:])
    metadata = SimpleNamespace(library_name="transformers", config={})
    with patch.object(estimate, "verify_on_hub", return_value=metadata):
        estimate.estimate_command(arguments)
