"""Find a torch network's output layer, verify it, and read its inputs."""

import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from skbacon._network.inputs import call, input_batches
from skbacon._network.layer import OutputLayer
from skbacon._network.vectors import Batches

# Hooks and modes are state on the user's module, which threads may share.
_LOCK = threading.RLock()
_CURE = (
    "Name the output layer with layer=, or compute the decision vectors yourself and "
    "pass OutputLayer(weight, bias) as the network."
)


@contextmanager
def torch_pass(
    network: Any, X: Any, layer: Any, batch_size: int
) -> Iterator[tuple[Batches, int | None]]:
    """Hook a module or a skorch net for one pass, and leave it as it was found."""
    module, X = _module_and_input(network, X, batch_size)
    heads = _candidate_heads(module, layer)
    batches, n_rows = input_batches(X, batch_size)
    calls: list[tuple[nn.Module, Tensor]] = []
    thread = threading.get_ident()

    def record(head: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        x = args[0] if args else next(iter(kwargs.values()))
        # Per-token calls are no candidates, and would be large to keep.
        if threading.get_ident() == thread and _is_one_vector_a_row(head, x):
            calls.append((head, x.reshape(len(x), -1).clone()))

    with ExitStack() as stack:
        stack.enter_context(_LOCK)
        stack.enter_context(torch.no_grad())
        if "torch._dynamo" in sys.modules:  # Compiled code would skip the new hooks.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for part in module.modules():
            stack.callback(setattr, part, "training", part.training)
        module.eval()
        for head in heads:
            stack.enter_context(head.register_forward_pre_hook(record, with_kwargs=True))
        yield _read(module, batches, calls, verify=layer is None), n_rows


def output_scores(output: Any) -> Any:
    """The class scores within whatever a module returns."""
    if isinstance(output, Mapping):
        return output.get("logits")
    return output[0] if isinstance(output, list | tuple) else getattr(output, "logits", output)


def _read(
    module: nn.Module,
    batches: Iterable[Any],
    calls: list[tuple[nn.Module, Tensor]],
    *,
    verify: bool,
) -> Batches:
    found = output_layer = None
    for batch in batches:
        calls.clear()
        output, n_rows = call(module, batch)
        scores = output_scores(output)
        candidates = [(head, x) for head, x in calls if len(x) == n_rows and found in (None, head)]
        if candidates and not candidates[-1][1].isfinite().all():
            raise ValueError(
                "The decision vectors contain NaN or infinity. Check X and the network's "
                "weights for them, and half precision for overflow."
            )
        for head, x in reversed(candidates):
            if not verify or _reproduces(head, x, scores):
                break
        else:
            raise ValueError(
                f"No Linear or 1×1 Conv2d layer takes one vector a row and reproduces the "
                f"network's output. Check that X has rows along its first axis. {_CURE}"
                if verify
                else "The layer given as layer= did not run on exactly one vector a row. "
                "Pool the vectors yourself, and pass OutputLayer(weight, bias) as the network."
            )
        if output_layer is None:
            found, output_layer = head, OutputLayer(*_weight_and_bias(head))
        yield _widen(x), output_layer
    if found is None:
        raise ValueError("X is empty: it has 0 samples, and at least 1 is needed.")


def _reproduces(head: nn.Module, x: Tensor, scores: Any) -> bool:
    """Whether `scores` are the head's logits, or their softmax, log-softmax or sigmoid."""
    weight, bias = _weight_and_bias(head)
    if not isinstance(scores, Tensor) or scores.numel() != len(x) * len(weight):
        return False
    # Any of the three may be the narrow one, and CUDA may round float32 to 10 bits.
    floats = [t for t in (x, weight, scores) if t.is_floating_point()]
    rounding = max(*(torch.finfo(t.dtype).eps for t in floats), 1e-3 if x.is_cuda else 2e-5)
    x = _widen(x)
    z = nn.functional.linear(x, weight.to(x), None if bias is None else bias.to(x))
    scores = scores.reshape(z.shape).to(z)
    forms = [z, z.sigmoid()] + ([z.softmax(1), z.log_softmax(1)] if len(weight) > 1 else [])
    return any((form - scores).abs().max() <= 5 * rounding * form.abs().max() for form in forms)


def _module_and_input(network: Any, X: Any, batch_size: int) -> tuple[nn.Module, Any]:
    if isinstance(network, nn.Module):
        return network.module if isinstance(network, nn.DataParallel) else network, X
    network.check_is_fitted()
    if not isinstance(X, DataLoader):
        # The net's own dataset and loader may transform or collate the rows.
        options = network.get_params_for("iterator_valid") | {"batch_size": batch_size}
        X = network.iterator_valid(network.get_dataset(X), **options)
    return network.module_, X


def _candidate_heads(module: nn.Module, layer: Any) -> list[nn.Module]:
    heads = {name: part for name, part in module.named_modules() if _is_head(part)}
    if not heads:
        raise ValueError(f"The network has no Linear or 1×1 Conv2d layer to hook. {_CURE}")
    if layer is None:
        return list(heads.values())
    # torch.compile puts a prefix on every name.
    named = [
        part
        for name, part in heads.items()
        if layer in (part, name, name.replace("_orig_mod.", ""))
    ]
    if not named:
        raise ValueError(
            f"layer={layer!r} is not a Linear or 1×1 Conv2d layer of the network. The last "
            f"of those are named {list(heads)[-3:]}."
        )
    return named


def _is_head(part: nn.Module) -> bool:
    return isinstance(part, nn.Linear) or (
        isinstance(part, nn.Conv2d) and part.kernel_size == (1, 1) and part.groups == 1
    )


def _is_one_vector_a_row(head: Any, x: Tensor) -> bool:
    width = head.in_features if isinstance(head, nn.Linear) else head.in_channels
    return bool(x.ndim > 1 and not x.is_nested and x.numel() == len(x) * width)


def _weight_and_bias(head: Any) -> tuple[Tensor, Tensor | None]:
    return head.weight.flatten(1), head.bias


def _widen(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()
