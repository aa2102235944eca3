"""Compact state's formats and its window update, written for the reader, in float64.

It shares nothing with the library. A format is the sorted list of its numbers, and rounding picks
one of a value's two neighbours there. Arrays have one column to a row.
"""

import numpy as np
import torch

GRADIENT, ACCUMULATOR, FIRST_MOMENTS, SECOND_MOMENTS, MASTER = USES = range(5)

SUBNORMALS = [m * 2.0**-17 for m in range(8)]
E4M3 = np.array(SUBNORMALS + [(8 + m) * 2.0**e for e in range(-17, -2) for m in range(8)])
E5M3 = np.array([(8 + m) * 2.0**e for e in range(-34, -2) for m in range(8)])


def splitmix64(state, index):
    z = (state + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def random_numbers(seed, step, use, places, length):
    """32 bits for each element of the columns at those places in the model."""
    key = splitmix64(splitmix64(splitmix64(seed, 0), step), 0)
    pairs = [divmod(splitmix64(key, place * len(USES) + use), 2**32) for place in places]
    return np.array([(start + stride * np.arange(length)) % 2**32 for stride, start in pairs])


def choose(numbers, sizes, draws):
    """The number below each size, or the one above if the way there and the draw add up to 1."""
    below = np.searchsorted(numbers, sizes, side="right").clip(1, len(numbers) - 1) - 1
    way = (sizes - numbers[below]) / (numbers[below + 1] - numbers[below])
    return numbers[below + (way + draws >= 1)]


def over(values, scales):
    return np.divide(values, scales, out=np.zeros_like(values), where=scales > 0)


def scale_for(bounds):
    """The least power of two, from 2^-90, of which a bound is under 1.75 times; or 0 for 0."""
    _, exponents = np.frexp(bounds / 1.75)
    return np.where(bounds > 0, 2.0 ** exponents.clip(min=-90), 0)


def largest(values):
    return np.abs(values).max(1, keepdims=True)


def round_signed(values, scales, random):
    sizes = np.abs(over(values, scales)).astype(np.float16).astype(np.float64)
    return np.copysign(choose(E4M3, sizes, random % 2**16 // 2**9 / 2**7), values) * scales


def round_positive(values, scales, random):
    return choose(E5M3, over(values, scales).clip(min=E5M3[0]), random // 2**12 / 2**20) * scales


def last_place(weights, dtype):
    """Of a master weight, which has 8 bits more than the type."""
    kind = torch.finfo(dtype)
    return 2.0 ** (np.frexp(np.abs(weights).clip(min=kind.tiny))[1] - 1) * kind.eps / 256


def round_master(weights, dtype, draws):
    unit = last_place(weights, dtype)
    return np.copysign(np.floor(np.abs(weights) / unit + draws) * unit, weights)


def round_to(values, dtype):
    return torch.tensor(values).float().to(dtype).double().numpy()


class CompactColumns:
    """Cold columns, with overlap_step and a constant rate."""

    b2, eps, decay = 0.999, 1e-8, 0.1

    def __init__(self, weights, dtype, places, seed, interval, rate):
        self.dtype, self.places, self.seed, self.S, self.rate = dtype, places, seed, interval, rate
        self.b1 = 1 - 1 / (10 + 2 * (interval + 1))  # 0.9, lengthened by four mean ages
        self.master = round_master(weights, dtype, 0.5)
        self.m, self.v, self.ahead = (np.zeros_like(weights) for _ in range(3))
        self.G = self.G_scale = self.Q = 0

    def random(self, t, use):
        return random_numbers(self.seed, t, use, self.places, self.master.shape[1])

    def true_weights(self):
        return self.master - self.ahead

    def step(self, t, gradient, clip):
        g = round_to(gradient, self.dtype)
        scale = scale_for(largest(g))
        self.Q = self.Q + clip**2 * np.square(g).sum(1, keepdims=True)
        is_a_sum = (self.G_scale > 0) & (scale > 0)
        self.G = self.G + clip * round_signed(g, scale, self.random(t, GRADIENT))
        self.G_scale = self.G_scale + clip * scale
        if t % self.S == 0:
            self.close_window(t)
        else:
            rounded = round_signed(self.G, self.G_scale, self.random(t, ACCUMULATOR))
            self.G = np.where(is_a_sum, rounded, self.G)

    def close_window(self, t):
        N, G, L = self.S, self.G, self.S * self.rate
        b1, b2 = self.b1**N, self.b2**N
        squares = np.square(G).sum(1, keepdims=True)
        r = 1 if N == 1 else np.where(16 * squares > self.Q, over(self.Q, squares), 16)
        spread = 0 if N == 1 else (self.Q - r * squares).clip(min=0) / G.shape[1]

        # The scales come from bounds, which are known before any new moment is.
        most = 1.875 * self.G_scale if N == 1 else largest(G)
        m_scale = scale_for(b1 * largest(self.m) + (1 - b1) * most / N)
        v_scale = scale_for(b2 * largest(self.v) + (1 - b2) * (r * most**2 + spread) / N)
        m = b1 * self.m + (1 - b1) * G / N
        v = b2 * self.v + (1 - b2) * (r * np.square(G) + spread) / N
        self.m = round_signed(m, m_scale, self.random(t, FIRST_MOMENTS))
        self.v = round_positive(v, v_scale, self.random(t, SECOND_MOMENTS))

        u = self.m / (1 - self.b1**t) / (np.sqrt(self.v / (1 - self.b2**t)) + self.eps)
        weights = self.true_weights() * (1 - L * self.decay) - L * u
        self.ahead = -self.age() * min(1, 2 * b1) * self.rate * u
        self.master = round_master(weights + self.ahead, self.dtype, self.random(t, MASTER) / 2**32)
        self.G = self.G_scale = self.Q = 0

    def age(self):
        return (self.S + 1) / 2
