"""An Optuna objective with a torch loop and pruning. Run it as `python torch_loop.py [TRIALS]`."""

import sys

import optuna
import torch
from optuna.trial import TrialState
from torch import nn

import hpo

EPOCHS = 10


def spirals(count: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    generator = torch.Generator().manual_seed(seed)
    labels, radius = torch.arange(count) % 3, torch.rand(count, generator=generator)
    angle = 2.1 * labels + 5 * radius + 0.3 * torch.randn(count, generator=generator)
    return radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1), labels


def define_model(trial: optuna.Trial) -> nn.Module:
    layers, inputs = [], 2
    for place in range(trial.suggest_int("n_layers", 1, 3)):
        units = trial.suggest_int(f"n_units_{place}", 4, 128, log=True)
        dropout = trial.suggest_float(f"dropout_{place}", 0.0, 0.5, step=0.1)
        layers += [nn.Linear(inputs, units), nn.ReLU(), nn.Dropout(dropout)]
        inputs = units
    return nn.Sequential(*layers, nn.Linear(inputs, 3))


def objective(trial: optuna.Trial) -> float:
    model = define_model(trial)
    name = trial.suggest_categorical("optimizer", ["Adam", "RMSprop", "SGD"])
    rate = trial.suggest_float("lr", 1e-4, 1e-1, log=True)
    optimizer = getattr(torch.optim, name)(model.parameters(), lr=rate)
    (points, labels), (held_out, answers) = spirals(1_024, seed=0), spirals(512, seed=1)
    for epoch in range(EPOCHS):
        model.train()
        for rows in torch.randperm(len(points)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(points[rows]), labels[rows]).backward()
            optimizer.step()
        accuracy = (model.eval()(held_out).argmax(1) == answers).float().mean().item()
        trial.report(accuracy, epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return accuracy


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 60
    study = optuna.create_study(direction="maximize")
    # With Optuna, this line is: study.optimize(objective, n_trials=trials, timeout=600)
    study = hpo.tune(objective, direction="maximize", n_trials=trials, timeout=600)

    print("Trials:", len(study.trials))
    print("Pruned:", len(study.get_trials(deepcopy=False, states=[TrialState.PRUNED])))
    print("Best:", study.best_trial.value, study.best_trial.params)
