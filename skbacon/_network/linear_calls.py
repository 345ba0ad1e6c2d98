"""Watch a forward pass for linear maps, whichever way the network writes them.

A torch function mode sees only its own thread, and leaves nothing on the user's module.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from skbacon._network.tokens import at_position

# The head is among the last calls. Fewer are kept of those on every token, which are large.
_MAX_SMALL_CALLS, _MAX_LARGE_CALLS = 256, 8
# A vocabulary of this size is refused before it is scored at every token.
_LARGE_VOCABULARY = 2**13
_ARGUMENTS = {
    "linear": ("input", "weight", "bias"),
    "conv2d": ("input", "weight", "bias", "stride", "padding", "dilation", "groups"),
    "matmul": ("input", "other"),
    "cosine_similarity": ("x1", "x2"),
}
# Each operation as a function, a method, an operator and in place.
_NAMES: dict[Any, str] = {
    nn.functional.linear: "linear",
    nn.functional.conv2d: "conv2d",
    nn.functional.cosine_similarity: "cosine_similarity",
    **dict.fromkeys([torch.tanh, Tensor.tanh, Tensor.tanh_], "tanh"),
    **dict.fromkeys([Tensor.to, Tensor.float], "cast"),
    **dict.fromkeys(
        [torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__], "matmul"
    ),
    **dict.fromkeys(
        [torch.mul, Tensor.mul, Tensor.mul_, Tensor.__mul__, Tensor.__rmul__, Tensor.__imul__],
        "mul",
    ),
    **dict.fromkeys(
        [torch.div, Tensor.div, Tensor.div_, Tensor.__truediv__, Tensor.__itruediv__], "div"
    ),
    **dict.fromkeys(
        [torch.add, Tensor.add, Tensor.add_, Tensor.__add__, Tensor.__radd__, Tensor.__iadd__],
        "add",
    ),
}


class LinearCall(NamedTuple):
    """A result that is ``x @ (scale · weight + updates).T + bias``, with features last."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None
    # Which call with a weight of this shape it was, from 0.
    number: int = 0
    scale: float | Tensor = 1.0
    # The call that gave `x`, if any.
    source: "LinearCall | None" = None
    # Low-rank terms, as LoRA adds: each is a call on the result of a call on `x`.
    updates: tuple["LinearCall", ...] = ()
    # The result then went through ``cap · tanh(result / cap)``, as Gemma 2's logits do.
    cap: float | None = None
    # The type in which it was computed, which under autocast is narrower than its operands'.
    dtype: torch.dtype = torch.float64

    def parameters(self) -> tuple[Tensor, Tensor]:
        """The whole weight and bias, in at least float32."""
        weight = widen(self.weight)
        if isinstance(self.scale, Tensor):
            weight = weight * self.scale[:, None]
        elif self.scale != 1:
            weight = weight * self.scale
        for update in self.updates:
            assert update.source is not None
            weight = weight + update.parameters()[0] @ update.source.parameters()[0]
        return weight, weight.new_zeros(len(weight)) if self.bias is None else widen(self.bias)


class VocabularyCut(NamedTuple):
    """How to spare a language model's head from scoring every word at every token."""

    weights: Sequence[Tensor] = ()
    # It runs at this position alone, or else for these words alone.
    position: str | None = None
    mask: Tensor | None = None
    words: list[int] | None = None

    def has(self, weight: Tensor) -> bool:
        """Whether a weight is the vocabulary's. One that is offloaded is known by its shape."""
        return any(
            each is weight or (each.is_meta and each.shape == weight.shape) for each in self.weights
        )


class LinearWatcher(TorchFunctionMode):
    """Records linear calls, and follows their results through scales, sums and a soft cap."""

    def __init__(self, vocabulary: VocabularyCut, *, is_dense: bool) -> None:
        super().__init__()
        self.vocabulary, self.is_dense = vocabulary, is_dense
        self.counts: Counter[tuple[int, ...]] = Counter()
        self._small: deque[tuple[int, Tensor, LinearCall]] = deque(maxlen=_MAX_SMALL_CALLS)
        self._large: deque[tuple[int, Tensor, LinearCall]] = deque(maxlen=_MAX_LARGE_CALLS)
        self._clock = 0
        self.has_picked_words = False

    def calls(self) -> list[LinearCall]:
        """What was recorded, the latest first."""
        return [call for _, _, call in sorted([*self._small, *self._large], reverse=True)]

    def call_of(self, result: Any) -> LinearCall | None:
        """The call that gave `result`, if one did."""
        records = self._small if _is_small(result) else self._large
        return next((call for _, each, call in reversed(records) if each is result), None)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = function_name(func), kwargs or {}
        if name in ("mul", "div", "add") and len(args) == 2 and not kwargs:
            call = self._follow(name, *args)
        elif name in ("tanh", "cast") and args:
            call = self.call_of(args[0])
            if call is not None and name == "tanh":
                call = None if call.cap else call._replace(cap=1.0)
        elif (call := read_call(name, args, kwargs)) is not None:
            if self.vocabulary.has(call.weight):
                call = narrow(call, self.vocabulary)
                func, args, kwargs = nn.functional.linear, call[:3], {}
                self.has_picked_words = self.vocabulary.words is not None
            # The network may overwrite a vector later. Per-token inputs are too large to copy.
            x = call.x.clone() if _is_small(call.x) else call.x
            shape = tuple(call.weight.shape)
            source = self.call_of(call.x)
            source = source and source._replace(source=None, updates=())
            call = call._replace(x=x, number=self.counts[shape], source=source)
            self.counts[shape] += 1
        result = func(*args, **kwargs)
        # A call on every pixel can only be a dense head, and keeping it would hold much memory.
        if call is not None and (self.is_dense or call.x.ndim < 4 or _is_small(call.x)):
            if result.is_floating_point() and result.itemsize < call.dtype.itemsize:
                call = call._replace(dtype=result.dtype)
            self._clock += 1
            (self._small if _is_small(result) else self._large).append((self._clock, result, call))
        return result

    def _follow(self, name: str, left: Any, right: Any) -> LinearCall | None:
        """The call that ``left <name> right`` amounts to, if it is still linear."""
        call, other = self.call_of(left), self.call_of(right)
        if call is None and name != "div":
            call, other, right = other, None, left
        if call is None or (other and other.cap):
            return None
        if call.cap and (name == "add" or not isinstance(right, int | float)):
            return None
        if other is not None:
            return _add_update(call, other) or _add_update(other, call) if name == "add" else None
        if isinstance(right, Tensor) and (
            right.numel() == 1 or right.shape == call.weight.shape[:1]
        ):
            # One number, which torch lets stay on the CPU, or one for each class.
            right = widen(right).reshape(-1).to(call.weight.device)
        elif not isinstance(right, (int, float)) or right == 0:
            return None
        if name == "add":
            bias = call.weight.new_zeros(len(call.weight)) if call.bias is None else call.bias
            return call._replace(bias=bias + right)
        return _scaled(call, right if name == "mul" else 1 / right)


def function_name(func: Callable[..., Any]) -> str:
    """The name of an operation that can be part of a linear map, or else nothing."""
    return _NAMES.get(func, "")


def read_call(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> LinearCall | None:
    """The linear map that a torch function applies, if it is one."""
    if name not in _ARGUMENTS:
        return None
    named = dict(zip(_ARGUMENTS[name], args, strict=False)) | kwargs
    x, weight = (named.get(key) for key in _ARGUMENTS[name][:2])
    if not (isinstance(x, Tensor) and isinstance(weight, Tensor)) or x.is_nested or x.ndim < 2:
        return None
    if name == "conv2d":
        if tuple(weight.shape[2:]) != (1, 1) or named.get("groups", 1) != 1 or x.ndim != 4:
            return None
        return LinearCall(x.movedim(1, -1), weight.flatten(1), named.get("bias"))
    if name == "cosine_similarity":
        if x.ndim != 3 or x.shape[1] != 1 or weight.shape[:-2].numel() != 1 or weight.ndim < 2:
            return None
        x, weight = x[:, 0], weight.reshape(-1, x.shape[2])
        return LinearCall(nn.functional.normalize(x), nn.functional.normalize(weight), None)
    if weight.ndim != 2:
        return None
    return LinearCall(x, weight.T if name == "matmul" else weight, named.get("bias"))


def vocabulary_weights(module: nn.Module) -> list[Tensor]:
    """The weights that would score every word: an embedding table, or a last layer as large."""
    tables = [part.weight for part in module.modules() if isinstance(part, nn.Embedding)]
    last = [part.weight for part in module.modules() if isinstance(part, nn.Linear)][-1:]
    sizes = {len(table) for table in tables}
    # A head may have a few more rows than the table has words.
    return [w for w in (*tables, *last) if sizes and (len(w) in sizes or len(w) > max(sizes))]


def widen(values: Tensor) -> Tensor:
    """Floats of at least 32 bits."""
    return values if values.dtype == torch.float64 else values.float()


def cap_change(logits: Tensor, cap: float) -> Tensor:
    """What a soft cap adds to the logits."""
    return cap * (logits / cap).tanh() - logits


def narrow(call: LinearCall, vocabulary: VocabularyCut) -> LinearCall:
    """The call of a vocabulary's head, on only the position or the words that are wanted."""
    if vocabulary.words is not None:
        bias = None if call.bias is None else call.bias[vocabulary.words]
        return call._replace(weight=call.weight[vocabulary.words], bias=bias)
    if call.x.ndim != 3:
        return call
    if vocabulary.position is not None:
        return call._replace(x=at_position(call.x, vocabulary.position, vocabulary.mask)[:, None])
    if len(call.weight) >= _LARGE_VOCABULARY and call.x.shape[1] > 1:
        raise ValueError(
            f"The network scores {len(call.weight):,} words at every token. For a language model, "
            'pass position="last", and the answer tokens as outputs=.'
        )
    return call


def _scaled(call: LinearCall, factor: float | Tensor) -> LinearCall:
    return call._replace(
        scale=call.scale * factor,
        bias=None if call.bias is None else widen(call.bias) * factor,
        updates=tuple(_scaled(update, factor) for update in call.updates),
        cap=call.cap and call.cap * float(factor),
    )


def _add_update(base: LinearCall, update: LinearCall) -> LinearCall | None:
    down = update.source
    if down is None or down.cap or down.bias is not None or update.bias is not None:
        return None
    is_low_rank = len(down.weight) == update.weight.shape[1] and len(update.weight) == len(
        base.weight
    )
    if not is_low_rank or down.x.shape != base.x.shape:
        return None
    return base._replace(updates=(*base.updates, update))


def _is_small(values: Any) -> bool:
    """Whether a tensor has one vector a row."""
    return (
        isinstance(values, Tensor)
        and not values.is_nested
        and sum(n > 1 for n in values.shape[1:]) <= 1
    )
