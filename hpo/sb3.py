"""Connects a Stable-Baselines3 model to a trial: it reports, saves checkpoints and resumes.

def train(trial):
    model = SAC("MlpPolicy", "Pendulum-v1", seed=trial.seed, **trial.params)
    model.learn(20_000, callback=TrialCallback(trial, "Pendulum-v1"))
"""

import inspect
import json
import math
import os
import pickle
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

from trials.common.errors import InputError
from trials.common.files import replacing
from trials.common.objectives import as_number
from trials.common.plugins import require_extra

require_extra("hpo.sb3", "sb3", "stable_baselines3")

import numpy as np
from stable_baselines3.common import vec_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.save_util import load_from_zip_file

__all__ = ["ScriptTrial", "TrialCallback"]

_MODEL, _NORMALISER, _STATE = "model.zip", "vecnormalize.pkl", "state.pkl"
_COUNTERS = ("num_timesteps", "_n_updates", "_n_calls", "_episode_num", "exploration_rate")
_EVALUATION_SEED = 1_000_003


class ScriptTrial:
    """Stands for the trial in a script that a study's `task.command` runs."""

    def __init__(self) -> None:
        if not (path := os.environ.get("HPO_TRIAL")):
            raise InputError("HPO_TRIAL is not set. Run this script from a study's task.command.")
        given = json.loads(Path(path).read_text())
        self.params: dict[str, Any] = given["params"]
        self.number, self.seed, self.epochs = given["number"], given["seed"], given["epochs"]
        self.source, self.score_rule = given["source"], given["score"]
        self.last_epoch, self.checkpoint_dir = given["last_epoch"], Path(given["checkpoint_dir"])

    def end_epoch(self, figures: Mapping[str, float]) -> None:
        print(json.dumps(dict(figures)), flush=True)


class TrialCallback(BaseCallback):
    """Divides one call of `learn` into the trial's epochs, and scores each on `eval_env`.

    `eval_env` is an environment or its id. The score is the mean return of `episodes` episodes.
    The last epoch's model is left as `model.zip`, or the best one's in a study with `score: best`.
    `keep` overrides that.
    """

    def __init__(
        self,
        trial: Any,
        eval_env: Any,
        *,
        episodes: int = 10,
        keep: Literal["best", "last"] | None = None,
    ) -> None:
        super().__init__()
        self._trial, self._eval_env, self._episodes = trial, eval_env, episodes
        self._keep = keep or getattr(trial, "score_rule", "last")
        self._folder, self._reported = Path(trial.checkpoint_dir), int(trial.last_epoch)
        self._kept = -math.inf

    def _on_training_start(self) -> None:
        self._steps = self.locals["total_timesteps"]
        self._masked = self.locals.get("use_masking", True)
        if not isinstance(given := self._eval_env, vec_env.VecEnv):
            self._eval_env = make_vec_env(given if isinstance(given, str) else lambda: given)
        theirs = self.model.get_vec_normalize_env()
        if theirs and not vec_env.unwrap_vec_normalize(self._eval_env):
            like = {
                name: getattr(theirs, name) for name in ("norm_obs", "clip_obs", "norm_obs_keys")
            }
            self._eval_env = vec_env.VecNormalize(self._eval_env, False, norm_reward=False, **like)
        if self._reported >= self._trial.epochs:
            self.model.num_timesteps = self._steps
        elif self._reported:
            self._restore(min(epoch for epoch in self._saved() if epoch >= self._reported))

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        # Between rollouts, the model has learnt from every step that it has taken.
        self._end_epochs(self._trial.epochs * self.model.num_timesteps // self._steps)

    def _on_training_end(self) -> None:
        self._end_epochs(self._trial.epochs)
        self._forget(before=math.inf)

    def _end_epochs(self, due: int) -> None:
        if due <= self._reported:
            return
        figures = self._evaluate()
        if self._keep != "best" or figures["score"] > self._kept:
            self._kept = figures["score"]
            self._save_model(self._folder)
        self._save(due)
        while self._reported < due:  # One rollout may span several.
            self._reported += 1
            self._trial.end_epoch(figures | {"epoch": self._reported})

    def _evaluate(self) -> dict[str, float]:
        theirs = self.model.get_vec_normalize_env()
        if theirs and theirs.norm_obs:
            vec_env.unwrap_vec_normalize(self._eval_env).obs_rms = theirs.obs_rms  # type: ignore[union-attr]
        self._eval_env.seed(self._trial.seed + _EVALUATION_SEED)
        returns, lengths = self._evaluator()(
            self.model, self._eval_env, self._episodes, return_episode_rewards=True, warn=False
        )
        logged = ((name, as_number(value)) for name, value in self.logger.name_to_value.items())
        return (
            {name: value for name, value in logged if value is not None}
            | self._rollouts()
            | {
                "score": float(np.mean(returns)),
                "worst_return": float(np.min(returns)),
                "episode_length": float(np.mean(lengths)),
                "steps": self.model.num_timesteps,
            }
        )

    def _evaluator(self) -> Callable[..., Any]:
        """Scores a model with action masks if it trains with them."""
        if "action_masks" not in inspect.signature(self.model.predict).parameters:
            return evaluate_policy
        from sb3_contrib.common.maskable.evaluation import evaluate_policy as masked

        return partial(masked, use_masking=self._masked)

    def _rollouts(self) -> dict[str, float]:
        """Returns the figures of its training episodes, which its logger forgets at once."""
        episodes, successes = self.model.ep_info_buffer or (), self.model.ep_success_buffer or ()
        series = {
            "rollout/ep_rew_mean": [each["r"] for each in episodes],
            "rollout/ep_len_mean": [each["l"] for each in episodes],
            "rollout/success_rate": list(successes),
        }
        return {name: float(np.mean(values)) for name, values in series.items() if values}

    def _save_model(self, folder: Path) -> None:
        with replacing(folder / _MODEL) as path, path.open("wb") as file:
            self.model.save(file)
        if normaliser := self.model.get_vec_normalize_env():
            with replacing(folder / _NORMALISER) as path:
                normaliser.save(str(path))

    def _save(self, epoch: int) -> None:
        """Saves before the report, and keeps the checkpoint before, in case the report is lost."""
        self._forget(before=self._reported)
        (folder := self._folder / f"epoch-{epoch}").mkdir(exist_ok=True)
        self._save_model(folder)
        own = vars(self.model)
        state = {name: own[name] for name in (*_COUNTERS, "replay_buffer") if name in own}
        with replacing(folder / _STATE) as path, path.open("wb") as file:
            pickle.dump((self._kept, state), file, pickle.HIGHEST_PROTOCOL)

    def _restore(self, epoch: int) -> None:
        model, folder = self.model, self._folder / f"epoch-{epoch}"
        _, weights, variables = load_from_zip_file(folder / _MODEL, False, device=model.device)
        model.set_parameters(weights)
        for name, tensor in (variables or {}).items():  # SAC's entropy coefficient is one.
            getattr(model, name).data.copy_(tensor)
        self._kept, state = pickle.loads((folder / _STATE).read_bytes())
        vars(model).update(state)
        if hasattr(replay := state.get("replay_buffer"), "set_env"):  # Hindsight replay has this.
            replay.set_env(model.env)
        if normaliser := model.get_vec_normalize_env():
            saved = vars(pickle.loads((folder / _NORMALISER).read_bytes()))
            vars(normaliser).update({k: saved[k] for k in ("obs_rms", "ret_rms") if k in saved})
        # With the first seed again, it would repeat the episodes that it began with.
        model.set_random_seed((self._trial.seed + epoch) % 2**31)
        model._last_obs = self.training_env.reset()  # type: ignore[assignment]
        if normaliser:
            model._last_original_obs = normaliser.get_original_obs()

    def _saved(self) -> list[int]:
        return [int(path.parent.name[6:]) for path in self._folder.glob(f"epoch-*/{_STATE}")]

    def _forget(self, before: float) -> None:
        for epoch in self._saved():
            if epoch < before:
                shutil.rmtree(self._folder / f"epoch-{epoch}")
