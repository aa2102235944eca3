"""A reader of checkpoints, written from zf-checkpoint(5) alone."""

import json

import torch
from safetensors.torch import load_file


def e4m3(stored):
    size = ((stored.int() % 128) * 128).short().view(torch.float16).double()
    return torch.where(stored >= 128, -size, size)


def e5m3(stored):
    return (1 + (stored % 8).double() / 8) * 2.0 ** ((stored // 8).double() - 31)


def with_remainders(weights, remainders):
    """The 16 bits and the remainder make a number with 8 more bits of mantissa."""
    exponent_bits = {torch.bfloat16: 8, torch.float16: 5}[weights.dtype]
    mantissa_bits = 23 - exponent_bits
    bits = (weights.view(torch.int16).long() % 2**16) * 256 + remainders.long()
    exponent, fraction = bits % 2**23 >> mantissa_bits, bits % 2**mantissa_bits
    mantissa = (exponent > 0) + fraction.double() / 2**mantissa_bits
    size = mantissa * 2.0 ** (exponent.clamp(min=1) - (2 ** (exponent_bits - 1) - 1)).double()
    return torch.where(bits >= 2**23, -size, size)


class Checkpoint:
    def __init__(self, folder):
        self.folder = folder
        manifest = json.loads((folder / "manifest.json").read_text())
        self.settings = manifest["run"]["settings"]
        self.arrays = {
            name.removesuffix(".safetensors"): load_file(folder / name)
            for name in manifest["files"]
        }

    def _compact(self, array, name):
        stored, header = self.arrays[array][name], self.arrays["headers"][name].double()
        if array == "master":
            values = with_remainders(stored, self.arrays["remainders"][name])
        elif array == "first_moments":
            values = e4m3(stored) * header[:, 0:1]
        elif array == "second_moments":
            values = e5m3(stored) * header[:, 1:2]
        else:
            values = e4m3(stored) * self.arrays[f"{array}_scales"][name].double()[:, None]
        if f"hot_{array}" in self.arrays:
            is_hot = self.arrays["sides"][name] % 2 == 1
            values[is_hot] = self.arrays[f"hot_{array}"][name].double()
        return values

    def numbers(self, array):
        """Each tensor of an array of parameters, whatever its format."""
        if self.settings.get("optimizer_state") == "compact":
            return {name: self._compact(array, name) for name in self.arrays[array]}
        return {name: tensor.double() for name, tensor in self.arrays[array].items()}

    def true_weights(self):
        weights = self.numbers("master")
        first, second = self.numbers("first_moments"), self.numbers("second_moments")
        for name, header in self.arrays.get("headers", {}).items():
            a, b = header[:, 2:3].double(), header[:, 3:4].double()
            weights[name] += a * first[name] / ((b * second[name]).sqrt() + self.settings["eps"])
        return weights
