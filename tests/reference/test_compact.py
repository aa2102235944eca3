"""The kernels of compact state against the plain implementation in compact_rule.py.

Both draw the same random numbers, so over a whole run nearly every byte must be the same. A few
differ where a draw falls between a float32 and a float64 result.
"""

import os
import subprocess

import numpy as np
import pytest
import torch

from compact_rule import E4M3, E5M3, CompactColumns, last_place
from locations import PROBES

COLUMNS, LENGTH, STEPS = 12, 301, 48
SEED, FIRST_PLACE, CLIP = 7, 1000, 0.75  # as in the probe
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def draw_problem():
    """Weights over five decades. Among the gradients' columns are the hard cases."""
    draw = np.random.default_rng(0)
    weights = draw.normal(size=(COLUMNS, LENGTH)) * np.logspace(-5, 0, COLUMNS)[:, None]
    gradients = draw.normal(size=(STEPS, COLUMNS, LENGTH)) + draw.normal(size=weights.shape)
    gradients[:, 0] = 0
    gradients[np.arange(STEPS) % 7 != 2, 1] = 0  # a rare token's
    gradients[5, 2, 9] = 3e4
    gradients[:, 3] *= 1e-7
    gradients[:, 4] *= np.logspace(-9, 0, LENGTH)
    gradients[1::2, 5] = -0.97 * gradients[::2, 5]
    gradients[:, 6, ::2] = 0
    gradients[:, 7] *= np.logspace(3, -6, STEPS)[:, None]
    return weights.astype(np.float32), gradients.astype(np.float32)


def run_probe(precision, interval, rate, isa):
    """Returns the stored master, the moments and the true weights."""
    stream = subprocess.run(
        [PROBES / "compact", precision, *map(str, (COLUMNS, LENGTH, interval, STEPS, rate))],
        input=b"".join(array.tobytes() for array in draw_problem()),
        env=os.environ | {"ZF_ISA": isa},
        capture_output=True,
        check=True,
    ).stdout
    shape = (COLUMNS, LENGTH)
    fields = [("headers", "<f4", (COLUMNS, 4)), ("weights", "<i2", shape), ("rest", "i1", shape)]
    fields += [("m", "u1", shape), ("v", "u1", shape), ("true", "<f4", shape)]
    found = np.frombuffer(stream, np.dtype(fields)).item()
    headers, bits, rest, m, v, true_weights = found

    def number(bits):
        return torch.tensor(bits).view(DTYPES[precision]).double().numpy()

    toward = number(bits + np.sign(rest).astype(np.int16))
    master = number(bits) + (toward - number(bits)) * np.abs(rest.astype(int)) / 256
    m = np.where(m < 128, 1, -1) * E4M3[m % 128] * headers[:, :1]
    return master, m, E5M3[v] * headers[:, 1:2], true_weights


def assert_follows(rule, precision, interval, rate, isa="avx512"):
    weights, gradients = draw_problem()
    places = range(FIRST_PLACE, FIRST_PLACE + COLUMNS)
    expected = rule(weights.astype(float), DTYPES[precision], places, SEED, interval, rate)
    for t, gradient in enumerate(gradients, 1):
        expected.step(t, gradient, CLIP)
    master, m, v, true_weights = run_probe(precision, interval, rate, isa)

    # A weight is rounded once a window, and its steps are summed in float32.
    room = 3 * last_place(expected.master, DTYPES[precision]) + 1e-3 * rate
    agree = {
        "first moments": m == expected.m,
        "second moments": v == expected.v,
        "master": np.abs(master - expected.master) <= room,
        "true weights": np.abs(true_weights - expected.true_weights()) <= room,
    }
    worst_column = {name: float(same.mean(1).min()) for name, same in agree.items()}
    assert {name: share for name, share in worst_column.items() if share < 0.97} == {}


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("interval", [1, 2, 4, 8])
@pytest.mark.parametrize("rate", [1e-3, 1e-6])
def test_the_kernels_give_the_bytes_of_the_rule(precision, interval, rate):
    assert_follows(CompactColumns, precision, interval, rate)


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_so_do_the_narrower_instruction_sets(precision, isa):
    assert_follows(CompactColumns, precision, 4, 1e-3, isa)


# Each of these is the rule with one mistake. A comparison that passed them would show nothing.


class OneDrawForAllSteps(CompactColumns):
    def random(self, t, use):
        return super().random(1, use)


class AgeWithoutOverlap(CompactColumns):
    def age(self):
        return (self.S - 1) / 2


class LookAheadNeverPutBack(CompactColumns):
    def true_weights(self):
        return self.master


@pytest.mark.parametrize("mistake", CompactColumns.__subclasses__())
def test_a_rule_with_one_mistake_does_not_match(mistake):
    with pytest.raises(AssertionError):
        assert_follows(mistake, "bf16", 4, 1e-3)
