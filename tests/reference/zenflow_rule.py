"""ZenFlow's update rule, written for the reader: no streams, no buffers, state in float64.

It shares nothing with the library. The model holds the weights that the device computes with.
Every other tensor here is laid out with one column to a row.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import torch

from torch_training import batches_of, gradient_norm


class Columns:
    """A matrix, a group of experts', a slice of a table, or a 1-D parameter taken as one column."""

    def __init__(self, parameter, view):
        self.parameter, self.view = parameter, view
        self.master = view(parameter.detach()).flatten(0, -2).double()
        self.m, self.v, self.G = (torch.zeros_like(self.master) for _ in range(3))
        self.ahead = torch.zeros_like(self.master)  # what the device's weights are ahead by
        self.Q = torch.zeros(len(self.master), dtype=torch.float64)
        self.hot = torch.ones(len(self.master), dtype=torch.bool)
        self.score = None

    def gradient(self):
        return self.view(self.parameter.grad).flatten(0, -2).double()

    def squared_norms(self):
        return self.gradient().square().sum(1)

    def publish(self):
        weights = self.view(self.parameter.data)
        weights.copy_((self.master + self.ahead).view(weights.shape))


@dataclass
class Unit:
    number: int
    matrices: list
    N: int = 0  # steps in the open window
    selected_at: int = 0


def is_vector(name, parameter):
    """Or another tensor whose columns are all hot."""
    return parameter.dim() == 1 or name.endswith(("_proj_bias", "conv1d.weight"))


def expert_groups(block):
    """The matrices of each of up to 8 groups."""
    experts = getattr(getattr(block, "mlp", None), "experts", None)
    if experts is None:
        return []
    size = math.ceil(experts.num_experts / 8)
    axes = (1, 1) if experts.is_transposed else (1, 2)
    return [
        [
            Columns(stack, lambda weight, i=first: weight[i : i + size].transpose(*axes))
            for stack in (experts.gate_up_proj, experts.down_proj)
        ]
        for first in range(0, experts.num_experts, size)
    ]


def block_size(block):
    """With one group of any experts."""
    return sum(
        p[: math.ceil(len(p) / 8)].numel() if ".experts." in name else p.numel()
        for name, p in block.named_parameters()
    )


def projected_opt_units(body):
    """OPT-350M's first block has the positions and a projection, and leaves its last norm to the
    second. The other projection is the head's."""
    first = body.layers[0]
    extra = [body.embed_positions.weight, body.project_in.weight]
    size = block_size(first) + sum(p.numel() for p in extra) - block_size(first.final_layer_norm)
    blocks = [[Columns(p, torch.t) for p in b.parameters() if p.dim() == 2] for b in body.layers]
    blocks[0] += [Columns(extra[0], lambda weight: weight), Columns(extra[1], torch.t)]
    head = [Columns(body.project_out.weight, torch.t)]
    return [*table_slices(body.embed_tokens, size), *blocks, head]


def table_slices(table, size):
    width = max(1, size // table.weight.shape[1])
    return [
        [Columns(table.weight, lambda weight, first=first: weight[first : first + width])]
        for first in range(0, len(table.weight), width)
    ]


def matrix_units(model):
    """The matrices of each unit, in order. The final norm, which comes last, has none."""
    body = getattr(model.base_model, "decoder", model.base_model)
    if getattr(body, "project_in", None):
        return projected_opt_units(body)
    is_gpt2 = model.config.model_type == "gpt2"
    is_encoder = hasattr(body, "encoder")
    blocks = body.h if is_gpt2 else body.encoder.layer if is_encoder else body.layers
    # GPT-2 keeps a weight as inputs x outputs, and nn.Linear as outputs x inputs.
    by_input = (lambda weight: weight) if is_gpt2 else torch.t

    def slices(table):
        return table_slices(table, block_size(blocks[0]))

    units = slices(model.get_input_embeddings()) + (slices(body.wpe) if is_gpt2 else [])
    if hasattr(body, "embed_positions"):
        units += slices(body.embed_positions)
    if is_encoder:
        units += slices(body.embeddings.position_embeddings)
        units += slices(body.embeddings.token_type_embeddings)
    for block in blocks:
        own = [p for name, p in block.named_parameters() if ".experts." not in name]
        units += [[Columns(p, by_input) for p in own if p.dim() == 2], *expert_groups(block)]
    if is_encoder:  # The classes' table is a unit too, but all of it is hot.
        return [*units, [], [Columns((body.pooler or model.classifier).dense.weight, by_input)]]
    has_head = hasattr(model, "lm_head") and not model.config.tie_word_embeddings
    return units + (slices(model.lm_head) if has_head else [])


class ZenFlow:
    smoothing = 0.75
    most_r = 16
    least_hot_fraction = 0.9

    def __init__(self, model, job):
        self.model, self.job, self.settings = model, job, job.zenflow
        self.units = [Unit(*unit) for unit in enumerate(matrix_units(model)) if unit[1]]
        self.matrices = [matrix for unit in self.units for matrix in unit.matrices]
        vectors = [
            Columns(p, torch.atleast_2d) for n, p in model.named_parameters() if is_vector(n, p)
        ]
        heads = ["score.weight", "classifier.weight", "classifier.out_proj.weight"]
        head = [Columns(p, torch.atleast_2d) for n, p in model.named_parameters() if n in heads]
        self.everything = self.matrices + vectors + head

    def step(self, t):
        """Applies the model's gradient, and returns what it adds to the step's event."""
        warm_up = self.settings.get("full_warm_up_rounds", 0)
        if t == warm_up + 1:
            self.select_first(t)

        norm, limit = gradient_norm(self.model), self.job.clip
        clip = 1 / max(1, (norm + 1e-6) / limit) if limit else 1
        for columns in self.everything:
            g = clip * columns.gradient()[columns.hot]
            self.update(columns, columns.hot, g, g.square(), 1, t, self.job.betas[0])
        # With overlap, what follows reaches the device only after the next backward pass.
        self.publish()
        if t <= warm_up:
            return {"lr": self.rate_sum(1, t), "update_interval": None}

        S, reselected = self.interval(), 0
        for unit in self.units:
            self.accumulate(unit, clip)
            if self.window_is_over(unit, t, S):
                self.close_window(unit, t, self.look_ahead(unit.N))
                if self.is_due_for_selection(unit, t):
                    unit.selected_at = t
                    reselected += sum(self.reselect(matrix) for matrix in unit.matrices)
        if not self.settings.get("overlap_step", False):
            self.publish()
        return {"lr": self.rate_sum(1, t), "update_interval": S, "reselected_columns": reselected}

    def finish(self, t):
        for unit in self.units:
            if unit.N:
                self.close_window(unit, t, 0)
        self.drop_look_ahead()
        self.publish()

    def drop_look_ahead(self):
        for matrix in self.matrices:
            matrix.ahead.zero_()

    def publish(self):
        for columns in self.everything:
            columns.publish()

    def update(self, columns, which, G, q, N, t, b1, steps_ahead=0):
        """One update that stands for N steps. With N = 1, q = G^2 and the job's b1 it is AdamW."""
        (exact_b1, b2), L = self.job.betas, self.rate_sum(N, t)
        m = columns.m[which] = b1**N * columns.m[which] + (1 - b1**N) * G / N
        v = columns.v[which] = b2**N * columns.v[which] + (1 - b2**N) * q / N
        filled = self.filled(exact_b1, b1, t)
        direction = (m / filled) / ((v / (1 - b2**t)).sqrt() + self.job.eps)
        columns.master[which] *= 1 - L * self.job.weight_decay
        columns.master[which] -= L * direction
        columns.ahead[which] = -steps_ahead * L / N * direction

    def decays(self):
        return self.job.keys.get("schedule") == "linear"

    def rate_sum(self, N, t):
        left = [1 - done / self.job.steps if self.decays() else 1 for done in range(t - N, t)]
        return self.job.lr * sum(left)

    def filled(self, exact_b1, b1, t):
        """What the first moment of a constant gradient has reached."""
        exact_steps = min(t, self.settings.get("full_warm_up_rounds", 0))
        return 1 - exact_b1**exact_steps * b1 ** (t - exact_steps)

    # Windows

    def interval(self):
        if self.settings["update_interval"] != "auto":
            return self.settings["update_interval"]
        hot = torch.cat([matrix.squared_norms()[matrix.hot] for matrix in self.matrices])
        cold = torch.cat([matrix.squared_norms()[~matrix.hot] for matrix in self.matrices])
        if cold.sum() == 0:
            return 4
        if len(hot) == 0:
            return 2
        return min(4, max(2, math.floor(hot.mean() / cold.mean() + 0.5)))

    def accumulate(self, unit, clip):
        unit.N += 1
        for matrix in unit.matrices:
            matrix.G += clip * matrix.gradient()
            matrix.Q += clip**2 * matrix.squared_norms()

    def window_is_over(self, unit, t, S):
        return (t + unit.number) % S == 0 or unit.N >= S

    def summed_squares(self, G, Q, N):
        """Estimates each element's sum of squared gradients from its column's."""
        squares = G.square().sum(1, keepdim=True)
        r = 1 if N == 1 else torch.where(self.most_r * squares > Q, Q / squares, self.most_r)
        return r * G.square() + (Q - r * squares).clamp(min=0) / G.shape[1]

    def delay(self, automatic_interval):
        """The steps by which cold weights are old, as far as the rule makes up for that."""
        if not self.job.keys.get("look_ahead", True):
            return 0
        S = self.settings["update_interval"]
        S = automatic_interval if S == "auto" else S
        return (S + (1 if self.settings.get("overlap_step", False) else -1)) / 2

    def look_ahead(self, N):
        """In steps. It is the whole delay only if the momentum lasts a window."""
        S = N if self.settings["update_interval"] == "auto" else self.settings["update_interval"]
        return self.delay(N) * min(1, 2 * self.cold_beta1() ** S)

    def cold_beta1(self):
        longer = min(4 * self.delay(4), self.job.steps / 100 if self.decays() else math.inf)
        return 1 - 1 / (1 / (1 - self.job.betas[0]) + longer)

    def close_window(self, unit, t, steps_ahead):
        for matrix in unit.matrices:
            cold = ~matrix.hot
            G = matrix.G[cold]
            q = self.summed_squares(G, matrix.Q[cold, None], unit.N)
            self.update(matrix, cold, G, q, unit.N, t, self.cold_beta1(), steps_ahead)

            latest = matrix.Q / unit.N
            past = latest if matrix.score is None else matrix.score
            matrix.score = self.smoothing * past + (1 - self.smoothing) * latest
            matrix.G.zero_()
            matrix.Q.zero_()
        unit.N = 0

    # Selection

    def best(self, scores):
        """A mask of the highest scores. Ties go to the lower index."""
        count = math.ceil(Fraction(str(self.settings["topk_ratio"])) * len(scores))
        mask = torch.zeros(len(scores), dtype=torch.bool)
        mask[scores.argsort(descending=True, stable=True)[:count]] = True
        return mask

    def select_first(self, t):
        for unit in self.units:
            unit.selected_at = t
            for matrix in unit.matrices:
                matrix.hot = self.best(matrix.squared_norms())

    def is_due_for_selection(self, unit, t):
        strategy = self.settings.get("select_strategy", "auto")
        if strategy == "auto":
            held = sum(matrix.score[matrix.hot].sum() for matrix in unit.matrices)
            best = sum(matrix.score[self.best(matrix.score)].sum() for matrix in unit.matrices)
            return held < self.least_hot_fraction * best
        steps = len(batches_of(self.job)) if strategy == "epoch" else 1
        return 0 < self.settings["select_interval"] * steps <= t - unit.selected_at

    def reselect(self, matrix):
        """Returns how many columns became hot. They keep their true weights and moments."""
        was_hot, matrix.hot = matrix.hot, self.best(matrix.score)
        matrix.ahead[matrix.hot] = 0
        return int((matrix.hot & ~was_hot).sum())
