"""Watch a forward pass for linear maps, whichever way the network writes them.

A torch function mode sees only its own thread, and leaves nothing on the user's module.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from skbacon._core.options import Options
from skbacon._network.tokens import at_position

# The head is among the last calls. Fewer are kept of those on every token, which are large.
_MAX_SMALL_CALLS = 256
_MAX_LARGE_CALLS = 8
# A vocabulary of this size is refused before it is scored at every token.
_LARGE_VOCABULARY = 2**13
# The operations that are linear maps, with the names of their arguments.
_ARGUMENTS = {
    "linear": ("input", "weight", "bias"),
    "conv2d": ("input", "weight", "bias", "stride", "padding", "dilation", "groups"),
    "matmul": ("input", "other"),
    "cosine_similarity": ("x1", "x2"),
}
# The operations through which their results are followed.
_ARITHMETIC = {"mul", "div", "add"}
_FOLLOWED = {*_ARITHMETIC, "tanh", "cast"}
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
        bias = weight.new_zeros(len(weight)) if self.bias is None else widen(self.bias)
        return weight, bias


class VocabularyCut(NamedTuple):
    """How to spare a language model's head from scoring every word at every token."""

    weights: Sequence[Tensor] = ()
    # The head runs only at this position, or else only for these words.
    position: str | None = None
    mask: Tensor | None = None
    words: list[int] | None = None

    def has(self, weight: Tensor) -> bool:
        """Whether a weight is the vocabulary's. One that is offloaded is known by its shape."""
        return any(
            each is weight or (each.is_meta and each.shape == weight.shape) for each in self.weights
        )

    def narrow(self, call: LinearCall) -> LinearCall:
        """The head's call on only the position or the words that are wanted."""
        if self.words is not None:
            bias = None if call.bias is None else call.bias[self.words]
            return LinearCall(call.x, call.weight[self.words], bias)
        if call.x.ndim != 3:
            return call
        if self.position is not None:
            x = at_position(call.x, self.position, self.mask)
            return LinearCall(x[:, None], call.weight, call.bias)
        if len(call.weight) >= _LARGE_VOCABULARY and call.x.shape[1] > 1:
            raise ValueError(
                f"The network scores {len(call.weight):,} words at every token. For a language "
                'model, pass position="last", and the answer tokens as outputs=.'
            )
        return call


def vocabulary_cut(module: nn.Module, options: Options, mask: Tensor | None) -> VocabularyCut:
    """The cut that these options allow."""
    if options.class_axis is None:
        return VocabularyCut(_vocabulary_weights(module), options.position, mask)
    words = options.columns()
    return VocabularyCut(_vocabulary_weights(module) if words else (), words=words)


def widen(values: Tensor) -> Tensor:
    """Floats of at least 32 bits."""
    return values if values.dtype == torch.float64 else values.float()


class LinearRecorder(TorchFunctionMode):
    """Hands every linear call to `_record`, after it has cut that of a vocabulary."""

    def __init__(self, vocabulary: VocabularyCut) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.has_picked_words = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = _NAMES.get(func, "")
        call = _read_call(name, args, kwargs) if name in _ARGUMENTS else None
        if call is None:
            return func(*args, **kwargs)
        if self.vocabulary.has(call.weight):
            call = self.vocabulary.narrow(call)
            self.has_picked_words = self.vocabulary.words is not None
            result = nn.functional.linear(call.x, call.weight, call.bias)
        else:
            result = func(*args, **kwargs)
        self._record(call, result)
        return result

    def _record(self, call: LinearCall, result: Tensor) -> None:
        raise NotImplementedError


class ShapeRecorder(LinearRecorder):
    """Keeps the inputs of the calls whose weight has one shape, in the order of their numbers."""

    def __init__(self, vocabulary: VocabularyCut, shape: tuple[int, ...] | None) -> None:
        super().__init__(vocabulary)
        self.shape = shape
        self.inputs: list[Tensor] = []

    def _record(self, call: LinearCall, result: Tensor) -> None:
        if tuple(call.weight.shape) == self.shape:
            self.inputs.append(call.x.clone())  # The network may overwrite it later.


class LinearWatcher(LinearRecorder):
    """Keeps the latest calls, and follows their results through scales, sums and a soft cap."""

    def __init__(self, vocabulary: VocabularyCut, *, is_dense: bool) -> None:
        super().__init__(vocabulary)
        self.is_dense = is_dense
        self._counts: Counter[tuple[int, ...]] = Counter()
        # Each entry has its place in the running order, a result, and the call that gave it.
        self._small: deque[tuple[int, Tensor, LinearCall]] = deque(maxlen=_MAX_SMALL_CALLS)
        self._large: deque[tuple[int, Tensor, LinearCall]] = deque(maxlen=_MAX_LARGE_CALLS)
        self._n_kept = 0

    def calls(self) -> list[LinearCall]:
        """What was kept, the latest first."""
        return [call for _, _, call in sorted([*self._small, *self._large], reverse=True)]

    def call_of(self, result: Any) -> LinearCall | None:
        """The call that gave `result`, if one did."""
        entries = self._small if _is_small(result) else self._large
        return next((call for _, each, call in reversed(entries) if each is result), None)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = _NAMES.get(func, "")
        if name not in _FOLLOWED:
            return super().__torch_function__(func, types, args, kwargs)
        # It is followed first, since it may change an operand in place.
        call = self._follow(name, args, kwargs)
        result = func(*args, **(kwargs or {}))
        if call is not None:
            self._keep(call, result)
        return result

    def _record(self, call: LinearCall, result: Tensor) -> None:
        # The network may overwrite a vector later. Per-token inputs are too large to copy.
        x = call.x.clone() if _is_small(call.x) else call.x
        source = self.call_of(call.x)
        if source is not None:  # A longer chain would keep every activation alive.
            source = source._replace(source=None, updates=())
        shape = tuple(call.weight.shape)
        self._keep(
            LinearCall(x, call.weight, call.bias, self._counts[shape], source=source), result
        )
        self._counts[shape] += 1

    def _keep(self, call: LinearCall, result: Tensor) -> None:
        # A call on every pixel can only be a dense head, and keeping it would hold much memory.
        if call.x.ndim >= 4 and not (self.is_dense or _is_small(call.x)):
            return
        if result.is_floating_point() and result.itemsize < call.dtype.itemsize:
            call = call._replace(dtype=result.dtype)
        self._n_kept += 1
        entries = self._small if _is_small(result) else self._large
        entries.append((self._n_kept, result, call))

    def _follow(self, name: str, args: Sequence[Any], kwargs: Any) -> LinearCall | None:
        """The call that an operation on an earlier call's result amounts to, if there is one."""
        if name in _ARITHMETIC:
            return self._follow_arithmetic(name, *args) if len(args) == 2 and not kwargs else None
        call = self.call_of(args[0]) if args else None
        if call is None or name == "cast":
            return call
        return None if call.cap else call._replace(cap=1.0)

    def _follow_arithmetic(self, name: str, left: Any, right: Any) -> LinearCall | None:
        call = self.call_of(left)
        other = self.call_of(right)
        if call is not None and other is not None:
            if name != "add" or call.cap or other.cap:
                return None
            return _add_update(call, other) or _add_update(other, call)
        if call is not None:
            return _with_constant(call, name, right)
        if other is not None and name != "div":
            return _with_constant(other, name, left)
        return None


def _read_call(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> LinearCall | None:
    """The linear map that one of the operations in `_ARGUMENTS` applies, if it is one."""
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
        normalize = nn.functional.normalize
        return LinearCall(normalize(x[:, 0]), normalize(weight.reshape(-1, x.shape[2])), None)
    if weight.ndim != 2:
        return None
    return LinearCall(x, weight.T if name == "matmul" else weight, named.get("bias"))


def _vocabulary_weights(module: nn.Module) -> list[Tensor]:
    """The weights that would score every word: an embedding table, or a last layer as large."""
    tables = [part.weight for part in module.modules() if isinstance(part, nn.Embedding)]
    if not tables:
        return []
    last = [part.weight for part in module.modules() if isinstance(part, nn.Linear)][-1:]
    sizes = {len(table) for table in tables}
    # A head may have a few more rows than the table has words.
    return [each for each in (*tables, *last) if len(each) in sizes or len(each) > max(sizes)]


def _with_constant(call: LinearCall, name: str, constant: Any) -> LinearCall | None:
    """The call after adding, multiplying or dividing by one number, or by one for each class."""
    is_number = isinstance(constant, (int, float))
    if call.cap and (name == "add" or not is_number):
        return None
    if isinstance(constant, Tensor):
        if constant.numel() != 1 and constant.shape != call.weight.shape[:1]:
            return None
        # torch lets a single number stay on the CPU.
        constant = widen(constant).reshape(-1).to(call.weight.device)
    elif not is_number or constant == 0:
        return None
    if name == "add":
        bias = call.weight.new_zeros(len(call.weight)) if call.bias is None else call.bias
        return call._replace(bias=bias + constant)
    return _scaled(call, constant if name == "mul" else 1 / constant)


def _scaled(call: LinearCall, factor: float | Tensor) -> LinearCall:
    return call._replace(
        scale=call.scale * factor,
        bias=None if call.bias is None else widen(call.bias) * factor,
        updates=tuple(_scaled(update, factor) for update in call.updates),
        cap=call.cap and call.cap * float(factor),
    )


def _add_update(base: LinearCall, update: LinearCall) -> LinearCall | None:
    """`base` plus `update`, if that is a low-rank term: a projection down, and then up."""
    down = update.source
    if down is None or down.cap or down.bias is not None or update.bias is not None:
        return None
    if update.weight.shape != (len(base.weight), len(down.weight)) or down.x.shape != base.x.shape:
        return None
    return base._replace(updates=(*base.updates, update))


def _is_small(values: Any) -> bool:
    """Whether a tensor has one vector a row."""
    return (
        isinstance(values, Tensor)
        and not values.is_nested
        and sum(n > 1 for n in values.shape[1:]) <= 1
    )
