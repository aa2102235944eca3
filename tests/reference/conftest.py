import os

import pytest

# These tests are about the CPU device, on any machine.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

# On tiny models and a busy machine, torch's threads spend their time waiting for each other.
os.environ["OMP_NUM_THREADS"] = "1"

# Its assertions are the tests' own, and should explain themselves as fully.
pytest.register_assert_rewrite("runs")
