"""Put a torch module in evaluation mode for one batch, however many threads share it."""

import os
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

# It guards the counts alone, and is never held while a network or a loader runs.
_lock = threading.Lock()
# How many batches are under way in each module that is due to return to training mode.
_n_users: Counter[object] = Counter()
# The compiler's stance belongs to the process, so it is counted too, under this key.
_eager = ExitStack()
# A DataParallel runs its replicas in other threads, where no call is seen. Without device_ids it
# calls its module itself. These are the ones to give back, and the count of batches under way.
_device_ids: dict[nn.DataParallel[nn.Module], list[int]] = {}
_n_serial: Counter[nn.DataParallel[nn.Module]] = Counter()

if sys.platform != "win32":
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Run with no dropout, gradients, autocast, replicas or compiled code, and restore them."""
    with _lock:
        held: list[object] = [
            each for each in module.modules() if each.training or each in _n_users
        ]
        if held:
            module.eval()
        if "torch._dynamo" in sys.modules:  # Compiled code would hide its calls.
            if _eager not in _n_users:
                _eager.enter_context(torch.compiler.set_stance("force_eager"))
            held.append(_eager)
        _n_users.update(held)
    try:
        other = torch.accelerator.current_accelerator() or torch.device("cpu")
        with torch.no_grad(), torch.autocast("cpu", enabled=False), ExitStack() as stack:
            stack.enter_context(_without_replicas(module))
            if torch.is_autocast_enabled(other.type):
                stack.enter_context(torch.autocast(other.type, enabled=False))
            yield
    finally:
        with _lock:
            _n_users.subtract(held)
            for each in held:
                if not _n_users[each]:
                    del _n_users[each]
                    if isinstance(each, nn.Module):
                        each.training = True
                    else:
                        _eager.close()


@contextmanager
def _without_replicas(module: nn.Module) -> Iterator[None]:
    wrappers = [each for each in module.modules() if isinstance(each, nn.DataParallel)]
    with _lock:
        _n_serial.update(wrappers)
        for each in wrappers:
            _device_ids.setdefault(each, each.device_ids)
            each.device_ids = []
    try:
        yield
    finally:
        with _lock:
            _n_serial.subtract(wrappers)
            for each in wrappers:
                if not _n_serial[each]:
                    del _n_serial[each]
                    each.device_ids = _device_ids.pop(each)
