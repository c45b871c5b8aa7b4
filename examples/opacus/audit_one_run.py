"""Train a small model with Opacus, plant gradient canaries, and audit that one run.

    python examples/opacus/audit_one_run.py

The correct configuration passes. The one whose noise is divided by the batch size is refuted.
"""

import numpy as np
import torch
from opacus import PrivacyEngine
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import dpaudit

EPSILON, DELTA = 2.0, 1e-5
RECORD_COUNT, FEATURE_COUNT, CANARY_COUNT = 3000, 10, 1000
BATCH_SIZE, EPOCHS, CLIP_NORM = 200, 5, 1.0


class Model(nn.Module):
    """A classifier, and one extra weight per canary that no real record affects."""

    def __init__(self) -> None:
        super().__init__()
        self.classifier = nn.Sequential(nn.Linear(FEATURE_COUNT, 16), nn.Tanh(), nn.Linear(16, 2))
        self.canary_layer = nn.Linear(CANARY_COUNT, 1, bias=False)
        nn.init.zeros_(self.canary_layer.weight)

    def forward(
        self, features: torch.Tensor, canary_inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        return self.classifier(features), self.canary_layer(canary_inputs).squeeze(1)


def generate_records(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    features = torch.randn(count, FEATURE_COUNT)
    return features, (features.sum(dim=1) > 0).long()


def make_dataset_with_canaries(included: np.ndarray) -> TensorDataset:
    """Return records and canaries. Canary i's gradient has norm `CLIP_NORM`, along weight i.

    An excluded canary remains as a row with zero gradient. Opacus computes its sampling rate from
    the row count, which therefore must not depend on `included`.
    """
    features, labels = generate_records(RECORD_COUNT + CANARY_COUNT)
    is_real = (torch.arange(RECORD_COUNT + CANARY_COUNT) < RECORD_COUNT).float()
    canary_inputs = torch.zeros(RECORD_COUNT + CANARY_COUNT, CANARY_COUNT)
    canary_inputs[RECORD_COUNT:] = torch.diag(CLIP_NORM * torch.from_numpy(included).float())
    return TensorDataset(features, labels, is_real, canary_inputs)


def train_model(dataset: TensorDataset, *, divide_noise: bool) -> Model:
    model = Model()
    private_model, optimizer, loader = PrivacyEngine().make_private_with_epsilon(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.5),
        data_loader=DataLoader(dataset, batch_size=BATCH_SIZE),
        target_epsilon=EPSILON,
        target_delta=DELTA,
        epochs=EPOCHS,
        max_grad_norm=CLIP_NORM,
    )
    if divide_noise:
        # The bug: Opacus adds noise to the sum and then averages, so this divides it twice.
        optimizer.noise_multiplier /= BATCH_SIZE
    for _ in range(EPOCHS):
        for features, labels, is_real, canary_inputs in loader:
            optimizer.zero_grad()
            logits, canary_outputs = private_model(features, canary_inputs)
            losses = is_real * nn.functional.cross_entropy(logits, labels, reduction="none")
            (losses - canary_outputs).mean().backward()
            optimizer.step()
    return model


def audit_training_run(*, divide_noise: bool, seed: int = 0) -> dpaudit.Result:
    torch.manual_seed(seed)
    included = np.random.default_rng(seed).random(CANARY_COUNT) < 0.5
    model = train_model(make_dataset_with_canaries(included), divide_noise=divide_noise)
    features, labels = generate_records(2000)
    accuracy = (model.classifier(features).argmax(dim=1) == labels).float().mean()
    print(f"Accuracy on fresh records: {accuracy:.1%}")
    # Only the released model is read: a canary's weight increases each time it is sampled.
    scores = model.canary_layer.weight.detach().numpy()[0]
    claim = dpaudit.ApproxDP(EPSILON, DELTA)
    return dpaudit.audit_scores(scores[included], scores[~included], claim, one_run=True, seed=seed)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("== The correct configuration")
    print(correct := audit_training_run(divide_noise=False))
    print("\n== Noise divided by the batch size")
    print(broken := audit_training_run(divide_noise=True))
    raise SystemExit(0 if broken.violated and not correct.violated else 1)
