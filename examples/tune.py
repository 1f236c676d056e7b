"""Tunes the learning rate with Optuna, and prunes poor trials through the callback.

pip install optuna
python examples/tune.py [TRIALS [STEPS]]
"""

import sys

import optuna

import a3c_ps

TRIALS = int(sys.argv[1]) if sys.argv[1:] else 10
STEPS = int(sys.argv[2]) if sys.argv[2:] else 100_000


def objective(trial: optuna.Trial) -> float:
    learning_rate = trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True)
    settings = a3c_ps.Settings("ppo", "CartPole-v1", learning_rate=learning_rate, max_steps=STEPS)
    reported = set()

    def callback(row: dict) -> bool:
        # Rows come by the clock, so trials are compared by the tenth of the run that they are in.
        tenth = 10 * row["steps"] // STEPS
        if row["score"] is not None and tenth not in reported:
            reported.add(tenth)
            trial.report(row["score"], tenth)
        return not trial.should_prune()

    logdir = f"runs/tune/{trial.number}"
    result = a3c_ps.train(settings.replace(eval_every=0), logdir, reset=True, callback=callback)
    if result.reason == "stop":
        raise optuna.TrialPruned
    return result.score or 0.0


if __name__ == "__main__":
    pruner = optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=1)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    study.optimize(objective, n_trials=TRIALS)
    print(f"Best: {study.best_params}, with a score of {study.best_value:.0f}")
