"""Train whole networks on images, on a CPU or a GPU, with a checkpoint after each epoch."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from numpy.typing import NDArray
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, ReduceLROnPlateau

from benchmarks.datasets.backbones import Preprocess
from benchmarks.datasets.training import head, split_80_20
from benchmarks.study.presets import Network, Preset
from benchmarks.study.small_maps import speed_up_at_32px, speed_up_efficientnet

_VALIDATION_BATCH = 50
_WARM_UP_PASSES = 3


def build(network: Network) -> nn.Module:
    """The part that is trained: torchvision's architecture, with the paper's head for its own."""
    model = _starting_model(network)
    name, last = [pair for pair in model.named_modules() if isinstance(pair[1], nn.Linear)][-1]
    model.set_submodule(name, head(last.in_features, 10))
    if (network.source, network.size) == ("resnet18", 32):
        speed_up_at_32px(model)
    if network.source == "efficientnet_b0" and not torch.cuda.is_available():
        speed_up_efficientnet(model)
    if network.fixed_stages:
        model.features = model.features[network.fixed_stages :]
    first = _ToFloat() if network.fixed_stages else Preprocess(network.size)
    return nn.Sequential(first, model).to(memory_format=torch.channels_last)


def fixed_maps(network: Network, pixels: NDArray[np.uint8]) -> NDArray[np.float16]:
    """What the stages that are not trained make of the images, in half precision to save memory."""
    stages = _starting_model(network).features[: network.fixed_stages]
    module = nn.Sequential(Preprocess(network.size), stages)
    module = module.eval().to(memory_format=torch.channels_last)
    with torch.inference_mode():
        return torch.cat([module(x).half() for x in torch.from_numpy(pixels).split(8)]).numpy()


def _starting_model(network: Network) -> nn.Module:
    model = torchvision.models.get_model(network.source)
    if network.weights:
        # timm names the tensors differently, but has them in the same order.
        pretrained = timm.create_model(f"hf_hub:{network.weights}", pretrained=True)
        tensors = pretrained.state_dict().values()
        model.load_state_dict(dict(zip(model.state_dict(), tensors, strict=True)))
    return model


class _ToFloat(nn.Module):
    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return maps.float().contiguous(memory_format=torch.channels_last)


class Training:
    """One seed's network and optimiser. It goes on from `checkpoint` if that file exists."""

    def __init__(
        self,
        preset: Preset,
        network: Network,
        seed: int,
        X: NDArray[Any],
        y: NDArray[Any],
        checkpoint: Path,
    ) -> None:
        self.preset = preset
        self.seed = seed
        self.checkpoint = checkpoint
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.X = torch.tensor(X, device=self.device)
        self.y = torch.tensor(y, device=self.device)
        self.fit_rows, self.validation_rows = split_80_20(len(y), seed)
        self.n_batches = len(self.fit_rows) // preset.batch_size

        torch.manual_seed(seed)
        self.module = build(network).to(self.device)
        self.optimizer = torch.optim.SGD(
            self.module.parameters(), preset.lr, momentum=0.9, weight_decay=5e-4, fused=True
        )
        if preset.schedule == "cosine":
            self.scheduler = CosineAnnealingLR(self.optimizer, preset.epochs * self.n_batches)
        else:
            self.scheduler = ReduceLROnPlateau(self.optimizer, patience=2)
        self.accuracies: list[float] = []
        self.best_weights: dict[str, Any] = {}
        if checkpoint.exists():
            self._load()

        self.backend = torch.get_device_module(self.device)
        self.stream = self.backend.Stream()
        self.rows = torch.arange(preset.batch_size, device=self.device)
        self.graph = self._capture() if self.device == "cuda" else None

    def start_epoch(self) -> None:
        """Draw the batches and seed the dropout, alike whether or not the run was resumed."""
        random = np.random.default_rng([self.seed, 2, len(self.accuracies)])
        torch.manual_seed(random.integers(2**31))
        rows = random.permutation(self.fit_rows)[: self.n_batches * self.preset.batch_size]
        self.batches = torch.tensor(rows, device=self.device).view(self.n_batches, -1)
        self.module.train()
        self.backend.synchronize()

    def step(self, batch: int) -> None:
        with self.backend.stream(self.stream):
            self.rows.copy_(self.batches[batch])
            if self.graph is None:
                self._find_gradients(self.module)
            else:
                self.graph.replay()
            self.optimizer.step()
        if self.preset.schedule == "cosine":
            self.scheduler.step()

    def end_epoch(self) -> None:
        """Validate, keep the weights if they are the most accurate so far, and save."""
        self.backend.synchronize()
        self.module.eval()
        rows = torch.tensor(self.validation_rows, device=self.device)
        with torch.no_grad(), self._precision():
            logits = torch.cat([self.module(x) for x in self.X[rows].split(_VALIDATION_BATCH)])
        accuracy = (logits.argmax(1) == self.y[rows]).float().mean().item()
        if accuracy > max(self.accuracies, default=-1):
            self.best_weights = copy.deepcopy(self.module.state_dict())
        self.accuracies.append(accuracy)
        if self.preset.schedule == "plateau":
            self.scheduler.step(nn.functional.cross_entropy(logits.float(), self.y[rows]).item())
        self._save()

    def _precision(self) -> torch.autocast:
        is_used = self.device == "cuda"
        return torch.autocast(self.device, torch.bfloat16, enabled=is_used, cache_enabled=False)

    def _find_gradients(self, module: nn.Module) -> None:
        self.optimizer.zero_grad()
        with self._precision():
            loss = nn.functional.cross_entropy(module(self.X[self.rows]), self.y[self.rows])
        loss.backward()

    def _capture(self) -> torch.cuda.CUDAGraph:
        """Record one batch's kernels, which take longer to launch from Python than to run."""
        compiled = torch.compile(self.module, dynamic=False)
        weights = copy.deepcopy(self.module.state_dict())
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream), torch.backends.cudnn.flags(True, benchmark=True):
            for _ in range(_WARM_UP_PASSES):
                self._find_gradients(compiled)
            with torch.cuda.graph(graph, stream=self.stream):
                self._find_gradients(compiled)
        torch.cuda.synchronize()
        self.module.load_state_dict(weights)  # The warm-up moved the batch statistics.
        return graph

    def _save(self) -> None:
        state = {
            "module": self.module.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler.state_dict(),
            "accuracies": self.accuracies,
            "best_weights": self.best_weights,
        }
        self.checkpoint.parent.mkdir(parents=True, exist_ok=True)
        draft = self.checkpoint.with_suffix(".tmp")
        torch.save(state, draft)
        draft.replace(self.checkpoint)

    def _load(self) -> None:
        state = torch.load(self.checkpoint, map_location=self.device)
        self.module.load_state_dict(state["module"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.scheduler.load_state_dict(state["scheduler"])
        self.accuracies = state["accuracies"]
        self.best_weights = state["best_weights"]


def train_together(trainings: Sequence[Training]) -> None:
    """Run the epochs that are left, and end with each network's most accurate weights.

    The networks take turns batch by batch. One small batch cannot fill a GPU, but several can.
    """
    for epoch in range(trainings[0].preset.epochs):
        due = [each for each in trainings if len(each.accuracies) == epoch]
        for training in due:
            training.start_epoch()
        for batch in range(trainings[0].n_batches):
            for training in due:
                training.step(batch)
        for training in due:
            training.end_epoch()
    for training in trainings:
        training.module.load_state_dict(training.best_weights)
