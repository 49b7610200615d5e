"""The training loop: stages, several devices, checkpoints and validation."""

import copy
import io
import os
import pickle
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn
from tqdm import tqdm

from benchmarks.accuracy.metrics import score_sequences
from benchmarks.accuracy.one_pass import run_one_pass
from models.base import Network
from models.migration import migrate_state
from models.serialization import load_network, save_network
from models.torch_backend import TorchBackend
from runtime.errors import UserError, check_format_version
from runtime.sources import FileSequence
from runtime.tracking.tracker import Tracker
from runtime.utils.files import write_atomically
from runtime.utils.log import logger
from training.data.composer import Batch
from training.data.corpus import Corpus
from training.data.loader import generate_batches
from training.losses import Objective
from training.optimizers import build_optimizers, check_rate_patterns, set_learning_rates, set_train_mode
from training.recipe import Recipe, Stage
from training.reports import write_curves, write_preview
from training.step import CudaGraphStep, EagerStep

FORMAT = 2
CHECKPOINT_INTERVAL_SECONDS = 60.0
VALIDATION_COUNT = 4


def measure_success(network: Network, pairs: list[FileSequence]) -> float:
    """Track ``pairs`` with ``network`` and return the mean success, in percent."""
    results = []
    for pair in pairs:
        with Tracker.from_backend(TorchBackend(network), network.tracking, pair.rig) as tracker:
            results.append(run_one_pass(tracker, pair)[:: pair.truth_step])
    return score_sequences(results, [pair.truths() for pair in pairs])["sr"]


class Trainer:
    """Trains a recipe into a directory, and resumes from a checkpoint of the same run there.

    Args:
        recipe: What to train.
        network: The starting weights.
        corpus: The training data.
        validation: Sequences to track before, during and after training.
        output_directory: Receives the checkpoint, the weights, ``curves.png`` and ``preview.png``.
        origin: The paths of the data and the starting weights, as part of the run's identity.
    """

    def __init__(
        self,
        recipe: Recipe,
        network: Network,
        corpus: Corpus,
        validation: list[FileSequence],
        output_directory: Path,
        origin: str,
    ) -> None:
        self.recipe, self.network, self.corpus, self.validation = recipe, network, corpus, validation
        self.output_directory = output_directory
        for stage in recipe.stages:
            check_rate_patterns(network, stage)
        self.rank = int(os.environ.get("RANK", 0))
        self.device = torch.device("cpu")
        if torch.cuda.is_available():
            self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
            torch.cuda.set_device(self.device)
            torch.backends.cudnn.benchmark = True
        self.identity = {
            "origin": origin,
            "model": recipe.model,
            "stages": [(stage.name, stage.steps) for stage in recipe.stages],
            "recipe": asdict(recipe),
            "data": corpus.compute_fingerprint(),
        }
        self.total_steps = sum(stage.steps for stage in recipe.stages)
        self.step = 0
        self.history: list[dict[str, float]] = []
        self._optimizer_states: list[dict] = []
        self._checkpoint_path = output_directory / "checkpoint.pt"
        if self._checkpoint_path.exists():
            self._load_checkpoint()
        self.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def weights_path(self) -> Path:
        """The latest weights, for ``make onnx WEIGHTS=``."""
        return self.output_directory / f"{self.output_directory.resolve().name}.safetensors"

    def train(self) -> None:
        """Run the remaining steps."""
        if self.step == 0:
            self._validate()
        start = 0
        with tqdm(total=self.total_steps, initial=self.step, unit="step", disable=self.rank > 0) as progress:
            for stage in self.recipe.stages:
                self.network.configure(**stage.config)
                if self.step < start + stage.steps:
                    progress.set_description(stage.name)
                    self._train_stage(stage, start, progress)
                start += stage.steps

    def _build_step(
        self, stage: Stage, resume: bool
    ) -> tuple[Callable[[Batch], dict], list[torch.optim.Optimizer]]:
        use_graph = (
            self.device.type == "cuda" and stage.optimiser != "sgd" and not distributed.is_initialized()
        )
        optimizers = build_optimizers(self.network, stage, capturable=use_graph)
        if resume:
            for optimizer, state in zip(optimizers, self._optimizer_states):
                optimizer.load_state_dict(optimizer.state_dict() | {"state": state["state"]})
        objective: nn.Module = Objective(self.network)
        if distributed.is_initialized():
            objective = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
        set_train_mode(self.network)
        step = EagerStep(objective, optimizers, self.device)
        return CudaGraphStep(step) if use_graph else step, optimizers

    def _train_stage(self, stage: Stage, start: int, progress: tqdm) -> None:
        seed = [self.recipe.seed, self.rank, self.step]
        torch.manual_seed(hash(tuple(seed)))
        run_step, optimizers = self._build_step(stage, resume=self.step > start)
        recent_losses: dict[str, list[torch.Tensor]] = defaultdict(list)
        save_time = time.monotonic()
        for batch in generate_batches(self.corpus, stage, self.network, self.device, seed):
            if self.step == start and self.rank == 0:
                write_preview(batch, self.output_directory / "preview.png")
            set_learning_rates(optimizers, stage, self.step - start)
            for name, value in run_step(batch).items():
                recent_losses[name].append(value)
            self.step += 1
            progress.update()
            is_last = self.step == start + stage.steps
            if is_last or self.step % min(100, max(1, self.total_steps // 50)) == 0:
                self._check_finite()
                means = {name: torch.stack(values).mean().item() for name, values in recent_losses.items()}
                recent_losses.clear()
                self.history.append({"step": self.step, **means})
                progress.set_postfix(means, refresh=False)
            if self.step * VALIDATION_COUNT % self.total_steps < VALIDATION_COUNT:
                self._validate()
            if self.rank == 0 and (is_last or time.monotonic() - save_time > CHECKPOINT_INTERVAL_SECONDS):
                self._save_checkpoint(optimizers)
                save_time = time.monotonic()
            if is_last:
                return

    def _check_finite(self) -> None:
        if not nn.utils.get_total_norm(self.network.parameters()).isfinite():
            raise UserError(f"training diverged before step {self.step}: lower the recipe's rates")

    def _validate(self) -> None:
        if self.rank == 0 and self.validation:
            success = measure_success(copy.deepcopy(self.network), self.validation)
            self.history.append({"step": self.step, "success": success})
            logger.info(f"\nstep {self.step}: validation success {success:.1f}")

    def _save_checkpoint(self, optimizers: list[torch.optim.Optimizer]) -> None:
        self._check_finite()
        state = {
            "format": FORMAT,
            "identity": self.identity,
            "step": self.step,
            "history": self.history,
            "network": self.network.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in optimizers],
        }
        data = io.BytesIO()
        torch.save(state, data)
        # The weights are written first, so a checkpoint always has them beside it.
        save_network(self.network, self.weights_path)
        write_atomically(self._checkpoint_path, data.getvalue())
        if self.history:
            write_curves(self.history, self.output_directory / "curves.png")

    def _load_checkpoint(self) -> None:
        try:
            state: dict[str, Any] = torch.load(self._checkpoint_path, "cpu", weights_only=True)
        except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise UserError(f"{self._checkpoint_path} is damaged: delete it to start again") from error
        check_format_version(self._checkpoint_path, state["format"], FORMAT)
        changed = [key for key, value in state["identity"].items() if value != self.identity[key]]
        if changed:
            raise UserError(
                f"{self.output_directory} holds a run that differs in its {' and '.join(changed)}: choose "
                "another OUTPUT= directory, or delete that one"
            )
        # The run's own weight file has its architecture, which the shipped weights may no longer have.
        if self.weights_path.is_file():
            self.network = load_network(self.weights_path)
        if state["format"] == 1:
            state |= {
                "network": migrate_state(state["network"], self.network),
                "optimizers": state["optimisers"],
            }
        self.network.load_state_dict(state["network"])
        self.step, self.history = state["step"], state["history"]
        self._optimizer_states = state["optimizers"]
        logger.info(f"resuming from step {self.step} of {self.total_steps}")
