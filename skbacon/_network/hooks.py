"""Watch one forward pass, and leave nothing on the network."""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from torch import nn
from torch.nn.modules.module import register_module_forward_hook

from skbacon._network.inner import InnerReader, PooledLayer, first_tensor
from skbacon._network.linear_calls import LinearCall, LinearWatcher


class ForwardPass(NamedTuple):
    """What a forward pass showed."""

    output: Any
    # The linear map that the user's choice of head applied, if it did.
    named_call: LinearCall | None
    # In running order. Of a layer that ran twice, the second result.
    pooled: dict[str, PooledLayer]


def watch(
    forward: Callable[[Any], Any],
    inputs: Any,
    watcher: LinearWatcher,
    named_head: nn.Module | None,
    reader: InnerReader,
) -> ForwardPass:
    """Call ``forward(inputs)`` under `watcher`, and read the named head and the inner layers."""
    thread, names = threading.get_ident(), defaultdict(list)
    for name, part in reader.parts.items():
        names[id(part)].append(name)
    named_calls: list[LinearCall | None] = [None]
    pooled: dict[str, PooledLayer] = {}

    def record(part: nn.Module, args: Any, output: Any) -> None:
        if threading.get_ident() != thread:
            return
        if part is named_head:
            named_calls.append(watcher.call_of(first_tensor(output)))
        for name in names.get(id(part), ()):
            pooled.pop(name, None)
            if (found := reader.read(name, args, output)) is not None:
                pooled[name] = found

    with ExitStack() as stack:
        if names or named_head is not None:
            # A hook on the module itself would be copied by a thread that pickles it.
            stack.enter_context(register_module_forward_hook(record))
        stack.enter_context(watcher)
        return ForwardPass(forward(inputs), named_calls[-1], pooled)
