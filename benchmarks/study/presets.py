"""What each preset trains, and for how long."""

from dataclasses import dataclass

from benchmarks.datasets.backbones import DINOV2, EFFICIENTNET_B0, RESNET18


@dataclass(frozen=True)
class Network:
    """One row of the paper's tables."""

    name: str
    # A torchvision architecture, or the hub name of a backbone to freeze.
    source: str
    size: int
    # The paper's network whose figures stand beside this one's.
    counterpart: str
    # The hub name of the weights that a whole network starts from.
    weights: str | None = None
    # How many of EfficientNet's first stages keep those weights. All seeds share their maps.
    fixed_stages: int = 0

    @property
    def frozen(self) -> bool:
        return "/" in self.source


@dataclass(frozen=True)
class Preset:
    """A protocol. Seed 0 is held out to choose δ and the temperature."""

    name: str
    networks: tuple[Network, ...]
    n_seeds: int = 31
    epochs: int = 20
    batch_size: int = 32
    lr: float = 0.01
    # How the learning rate falls: on a "plateau" of the validation loss, or along a "cosine".
    schedule: str = "plateau"


def _papers(size: int, weights: str | None) -> tuple[Network, ...]:
    return (
        Network("ResNet-18", "resnet18", size, "ResNet-18"),
        Network("EfficientNet-B0", "efficientnet_b0", size, "EfficientNet-B0", weights),
    )


_FROZEN = (
    Network("ResNet-18-frozen", RESNET18, 96, "ResNet-18"),
    Network("DINOv2-frozen", DINOV2, 126, "EfficientNet-B0"),
)
_FROM_SCRATCH = Network("ResNet-18-32px", "resnet18", 32, "ResNet-18")
_FINE_TUNED = Network(
    "EfficientNet-B0-96px", "efficientnet_b0", 96, "EfficientNet-B0", EFFICIENTNET_B0, 4
)

PRESETS = {
    "smoke": Preset("smoke", _papers(16, None), n_seeds=3, epochs=1),
    "cpu": Preset("cpu", _FROZEN, epochs=6, batch_size=128, lr=0.02),
    "scratch": Preset("scratch", (_FROM_SCRATCH,), n_seeds=4),
    "finetune": Preset("finetune", (_FINE_TUNED,), n_seeds=4, epochs=4, schedule="cosine"),
    "paper": Preset("paper", _papers(224, EFFICIENTNET_B0)),
}
