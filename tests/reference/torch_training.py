"""Training as transformers and torch do it, one record at a time."""

import itertools

import torch

from runs import Run, load_model, weights_of
from small_models import NO_LABEL

INPUTS = ["input_ids", "token_type_ids"]


class AdamW:
    def __init__(self, model, job):
        self.parameters, self.clip = list(model.parameters()), job.clip
        self.optimizer = torch.optim.AdamW(
            self.parameters, job.lr, job.betas, job.eps, job.weight_decay
        )

    def step(self, t):
        """Applies the model's gradient, and returns what it adds to the step's event."""
        if self.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.clip)
        self.optimizer.step()
        return {}

    def finish(self, t):
        """Nothing is ever pending."""


def predict(model, records):
    """Returns the logits and the labels of all trained positions."""
    logits, labels = [], []
    for record in records:
        inputs = {key: torch.tensor([record[key]]) for key in INPUTS if key in record}
        output = model(**inputs, use_cache=False).logits
        if "label" in record:
            targets = torch.tensor([record["label"]])
        else:
            targets = torch.tensor(record.get("labels", record["input_ids"])[1:])
            output = output[0, :-1]
        logits.append(output[targets != NO_LABEL])
        labels.append(targets[targets != NO_LABEL])
    # Over a real vocabulary, torch's fp32 softmax leaves errors of 1e-3 in the gradients.
    return torch.cat(logits).double(), torch.cat(labels)


def mean_loss(logits, labels):
    if labels.is_floating_point():
        return torch.nn.functional.mse_loss(logits[:, 0], labels.double())
    return torch.nn.functional.cross_entropy(logits, labels)


def backward(model, records):
    """Leaves the gradient of the mean loss in the model, and returns that loss."""
    model.zero_grad()
    loss = mean_loss(*predict(model, records))
    loss.backward()
    return loss.item()


def class_metrics(logits, labels):
    """F1 from precision and recall, and Matthews' as the correlation of one-hot rows."""
    classes = logits.shape[1]
    said, truth = (torch.eye(classes).double()[which] for which in (logits.argmax(1), labels))
    hits = (said * truth).sum(0)
    f1 = (2 / (said.sum(0) / hits + truth.sum(0) / hits)).nan_to_num()
    x, y = (said - said.mean(0)).flatten(), (truth - truth.mean(0)).flatten()
    return {
        "f1": (f1[1] if classes == 2 else f1.mean()).item(),
        "matthews_correlation": torch.cosine_similarity(x, y, dim=0).item(),
    }


def value_metrics(predicted, actual):
    """A rank is the number of smaller values, and half that of the equal ones."""
    pair = torch.stack([predicted, actual.double()])
    ranks = (pair[:, :, None] - pair[:, None]).sign().sum(2)
    return {
        "pearson_correlation": pair.corrcoef()[0, 1].item(),
        "spearman_correlation": ranks.corrcoef()[0, 1].item(),
    }


@torch.no_grad()
def evaluate(model, records, step):
    logits, labels = predict(model, records)
    if labels.is_floating_point():
        loss = mean_loss(logits, labels).item()
        return {"step": step, "loss": loss} | value_metrics(logits[:, 0], labels)
    return {
        "step": step,
        "loss": torch.nn.functional.cross_entropy(logits, labels).item(),
        "accuracy": (logits.argmax(1) == labels).double().mean().item(),
    } | (class_metrics(logits, labels) if "label" in records[0] else {})


def gradient_norm(model):
    return sum(tensor.grad.double().square().sum().item() for tensor in model.parameters()) ** 0.5


def batches_of(job):
    """One epoch, in file order."""
    return [job.records[i : i + job.batch] for i in range(0, len(job.records), job.batch)]


def train_with_torch(job, rule=AdamW):
    model = load_model(job.model)
    optimizer = rule(model, job)
    steps = []
    evaluations = [evaluate(model, job.eval_records, 0)] if job.eval_records else []

    for t, records in zip(range(1, job.steps + 1), itertools.cycle(batches_of(job))):
        event = {
            "step": t,
            "lr": job.lr,
            "tokens": sum(len(record["input_ids"]) for record in records),
            "loss": backward(model, records),
            "grad_norm": gradient_norm(model),
        }
        steps.append(event | optimizer.step(t))
        if t == job.steps:
            optimizer.finish(t)
        if job.eval_records and (t == job.steps or job.eval_every and t % job.eval_every == 0):
            evaluations.append(evaluate(model, job.eval_records, t))
    return Run(steps, evaluations, weights_of(model))
