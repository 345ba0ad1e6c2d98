"""Run a torch module, and read its output layer's input and its inner layers.

`ModuleReader` reads one batch, for fit, prediction and export alike. Its two subclasses differ in
how they know the head: `TorchReader` finds it by its values, and `TracedNetwork`, which may not
look at values, takes it from where the fit found it.
"""

import copy
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook

from skbacon._core.arrays import Array, softmax, to_numpy
from skbacon._core.chunks import take_rows
from skbacon._core.layer import OutputLayer
from skbacon._core.limits import check_class_count
from skbacon._core.options import Options
from skbacon._core.rows import DECISION, Rows, concatenate
from skbacon._network import heads, inner, tokens
from skbacon._network.answers import Answers, choose_answers
from skbacon._network.arrays import NO_HEAD_ADVICE
from skbacon._network.inputs import Batches, checked_pairs, count_batch, prepare
from skbacon._network.linear_calls import (
    LinearCall,
    LinearRecorder,
    LinearWatcher,
    ShapeRecorder,
    VocabularyCut,
    vocabulary_cut,
    widen,
)
from skbacon._network.modules import (
    evaluating,
    find_part,
    is_skorch,
    last_linear_names,
    module_of,
    placement,
)
from skbacon._network.pipelines import tokenizer_of

Recorder = TypeVar("Recorder", bound=LinearRecorder)

# Enough to see how a language model spells its answers.
_PROMPTS_TO_CHOOSE_ON = 16
# Each thread's Pooler, while it is in a TracedNetwork's forward pass.
_current = threading.local()


class ModuleReader(Generic[Recorder]):
    """Reads one batch. No step here depends on a tensor's values, so that it can be traced."""

    module: nn.Module
    options: Options
    rules: tokens.TokenRules
    # Where the head and the inner layers are, under "head" and "inner". A fit stores it.
    readout: dict[str, Any]
    # A token that a language model writes before each of its answers.
    lead: int | None = None

    def _read_padded(self, inputs: Any, n_rows: int) -> Rows:
        """Read a batch whose padding may be on either side."""
        inputs, places = tokens.move_padding(inputs, self.rules)
        return tokens.restore_padding(self._read(inputs, n_rows, places), places)

    def _read(self, inputs: Any, n_rows: int, places: Tensor | None = None) -> Rows:
        options = self.options
        inputs = tokens.append_token(inputs, self.lead, self.rules)
        mask = tokens.output_mask(inputs, self.rules.pad_id)
        vocabulary = vocabulary_cut(self.module, options, mask)
        poolings = self.readout.get("inner", {})
        pooler = inner.Pooler(self.module, poolings, inputs, n_rows, self.rules.pad_id)
        inputs = tokens.hide_moved_padding(inputs, places, self.rules)
        returned, recorder = self._run(inputs, vocabulary, pooler)
        output = heads.read_output(returned, options.class_axis, n_rows, mask)
        if recorder.has_picked_words:
            options = options._replace(outputs=None)

        head = self._read_head(recorder, output, options)
        if head is None:
            return Rows(heads.plain_scores(output, options), shape=output.shape)
        decision = widen(head.x)
        pooled = self._read_inner(pooler, decision)
        if head.cap:
            decision = heads.with_cap_features(decision, head)
        return Rows(None, {DECISION: decision, **pooled}, shape=output.shape)

    def _run(
        self, inputs: Any, vocabulary: VocabularyCut, pooler: inner.Pooler
    ) -> tuple[Any, Recorder]:
        """Run the network, and show `pooler` its inner layers. Return its result and its calls."""
        raise NotImplementedError

    def _read_head(
        self, recorder: Recorder, output: heads.Output, options: Options
    ) -> LinearCall | None:
        """The head as a call on one vector a row, with the whole weights of the wanted outputs."""
        raise NotImplementedError

    def _read_inner(self, pooler: inner.Pooler, decision: Tensor) -> dict[str, Tensor]:
        return {name: pooler.vectors(name).to(decision.device) for name in self.readout["inner"]}

    def _call_module(self, inputs: Any) -> Any:
        """Run the module on a tensor, a list of them, or a dict of its arguments."""
        added = tokens.added_arguments(inputs, self.rules)
        if isinstance(inputs, dict):
            return self.module(**inputs | added)
        return self.module(inputs, **added)


class TorchReader(ModuleReader[LinearWatcher]):
    """One pass over the user's own network, which verifies the head on every batch.

    The first batch fills in `readout`, unless that of an earlier pass is given.
    """

    def __init__(
        self,
        network: Any,
        options: Options,
        readout: Mapping[str, Any] | None,
        lead: int | None = None,
    ) -> None:
        self.network = network
        self.lead = lead
        self.module = module_of(network)
        self.options = options
        self.rules = tokens.token_rules(self.module, options.position)
        self.readout = dict(readout or {})
        self.layer: OutputLayer | None = None
        self._parameters: tuple[Tensor, Tensor] | None = None
        # The part that was given as layer=, and its linear call on the latest batch.
        self._named_part = None
        self._named_call: LinearCall | None = None
        if options.layer is not None:
            self._named_part = find_part(self.module, options.layer, "layer")[1]
        self._is_choosing = not readout and options.inner_layers == "auto"
        if self._is_choosing:
            self._inner_parts = inner.candidates(self.module)
        else:
            wanted = readout["inner"] if readout else options.inner_layers
            self._inner_parts = inner.resolve(self.module, wanted)

    def read(self, batches: Batches, y: Array | None) -> Iterator[Rows]:
        """Yield each batch's rows. Nothing stays on the network between batches."""
        for inputs, target in checked_pairs(batches, y):
            with evaluating(self.module):
                rows = self._read_batch(prepare(inputs, self.module), batches.must_unpad)
            yield rows._replace(labels=to_numpy(target))

    def _read_batch(self, inputs: Any, must_unpad: bool) -> Rows:
        # A sequence classifier that has no padding token takes only one row at a time.
        takes_one_row = self.rules.reads_pad_id and self.rules.pad_id is None
        has_mask = tokens.token_mask(inputs, None) is not None and "input_ids" in inputs
        if has_mask and (must_unpad or takes_one_row) and self.options.class_axis is None:
            return self._read_unpadded(inputs, 1 if takes_one_row else self.options.batch_size)
        tokens.check_padding_is_known(inputs, self.rules)
        rows = self._read_padded(inputs, count_batch(inputs))
        if rows.values.is_cpu:  # NumPy shares the memory, and has the faster neighbour search.
            return rows.map(to_numpy)._replace(shape=rows.shape)
        return rows

    def _read_unpadded(self, inputs: dict[str, Tensor], batch_size: int) -> Rows:
        """Run the rows of each length on their own, and put them back in order."""
        numbers, parts = zip(*tokens.unpadded_parts(inputs, batch_size), strict=True)
        rows = concatenate([self._read(part, count_batch(part)) for part in parts])
        return rows.take(to_numpy(torch.cat(numbers).argsort()))

    def _run(
        self, inputs: Any, vocabulary: VocabularyCut, pooler: inner.Pooler
    ) -> tuple[Any, LinearWatcher]:
        watcher = LinearWatcher(vocabulary, is_dense=self.options.class_axis is not None)
        thread = threading.get_ident()
        names = defaultdict(list)
        for name, part in self._inner_parts.items():
            names[id(part)].append(name)
        self._named_call = None

        def record(part: nn.Module, args: Any, result: Any) -> None:
            if threading.get_ident() != thread:
                return
            if part is self._named_part:
                self._named_call = watcher.call_of(inner.first_tensor(result))
            for name in names.get(id(part), ()):
                pooler.record(name, args, result)

        with ExitStack() as stack:
            if names or self._named_part is not None:
                # It is global, as a hook on the module would be copied by a thread that pickles it.
                stack.enter_context(register_module_forward_hook(record))
            stack.enter_context(watcher)
            if is_skorch(self.network):  # A subclass may change the input or the output.
                return self.network.evaluation_step((inputs, None), training=False), watcher
            return self._call_module(inputs), watcher

    def _read_head(
        self, recorder: LinearWatcher, output: heads.Output, options: Options
    ) -> LinearCall | None:
        if self._named_part is None:
            head = self._find_head(recorder, output)
        else:
            head = self._find_named_head(recorder, output)
        if head is None:
            self.readout = {"head": None, "inner": {}}
            return None
        if "head" not in self.readout:
            self.readout["head"] = heads.locate(head)

        weight, bias = head.call.parameters()
        columns = options.columns(len(weight))
        if columns is not None:
            weight = weight[columns]
            bias = bias[columns]
        if self._parameters is None:
            check_class_count(max(len(weight), 2))
            self._parameters = weight, bias
            self.layer = heads.to_layer(weight, bias, head.call.cap)
        elif not all(map(torch.equal, self._parameters, (weight, bias))):
            raise ValueError(f"The output layer's weights vary with the input. {NO_HEAD_ADVICE}")
        return LinearCall(head.vectors, weight, bias, cap=head.call.cap)

    def _find_head(self, watcher: LinearWatcher, output: heads.Output) -> heads.Head | None:
        has_no_head = "head" in self.readout and self.readout["head"] is None
        if has_no_head or self.options.returns is not None:
            return None
        head = self._find_among(watcher.calls(), output)
        if head is None and (self.readout or not self.options.head_is_optional):
            raise ValueError(
                "No linear layer takes one vector a row and reproduces the network's output. "
                "Check that X has rows along its first axis. For a head on every token, pass "
                f"position= or use DenseCalibrator. {NO_HEAD_ADVICE}"
            )
        return head

    def _find_named_head(self, watcher: LinearWatcher, output: heads.Output) -> heads.Head:
        """The named layer with any scale or cap that makes the output of it, or else as it is."""
        call = self._named_call
        known = self.readout.get("head")
        head = None
        if call is not None and (known is None or known["gives_output"]):
            derived = [each for each in watcher.calls() if each.weight is call.weight]
            head = self._find_among(derived, output)
        if call is not None and head is None:
            head = heads.unverified_head(call, output, self.options.position)
        if head is None:
            raise ValueError(
                "The layer given as layer= is not a linear layer that ran on exactly one "
                f"vector a row. The last linear layers are {last_linear_names(self.module)}. "
                "For a head on every token, pass position=. Or pool the vectors yourself, and "
                "pass OutputLayer(weight, bias) as the network."
            )
        return head

    def _find_among(self, calls: list[LinearCall], output: heads.Output) -> heads.Head | None:
        known = self.readout.get("head")
        if known is not None:  # A cap adds features, which must be the same in every batch.
            calls = [call for call in calls if call.cap == known["cap"]]
        return heads.find_head(calls, output, self.options.position)

    def _read_inner(self, pooler: inner.Pooler, decision: Tensor) -> dict[str, Tensor]:
        if self._is_choosing:
            chosen = inner.choose(pooler, self._inner_parts, decision)
            self._inner_parts = {name: self._inner_parts[name] for name in chosen}
            self._is_choosing = False
        for name in self._inner_parts:
            if not pooler.vectors(name).isfinite().all():
                raise ValueError(f"The inner layer {name!r} gave NaN or infinity. Leave it out.")
        self.readout["inner"] = {name: pooler.layers[name].pooling for name in self._inner_parts}
        return super()._read_inner(pooler, decision)


def find_answers(network: Any, words: dict[Any, str], batches: Batches) -> tuple[Answers, Batches]:
    """Choose the answers' tokens on the first few prompts. The batches are given back whole."""
    tokenizer = tokenizer_of(network)
    pairs = iter(batches.pairs)
    first = next(pairs, None)
    if first is None:
        raise ValueError("X is empty: it has 0 samples, and at least 1 is needed.")
    prompts = take_rows(first[0], slice(_PROMPTS_TO_CHOOSE_ON))
    keys = prompts.keys() if isinstance(prompts, Mapping) else {"input_ids"}
    options = Options(position="last", returns="logits")

    def next_token(lead: int | None) -> Array | None:
        if lead is not None and not keys <= {"input_ids", "attention_mask"}:
            return None
        reader = TorchReader(network, options, None, lead)
        few = Batches([(prompts, None)], None, must_unpad=batches.must_unpad)
        return np.asarray(softmax(to_numpy(next(reader.read(few, None)).scores)).mean(0))

    module = module_of(network)
    is_encoder_decoder = getattr(module.config, "is_encoder_decoder", False)
    can_start = tokens.token_rules(module, "last").decoder_start_id is not None
    if is_encoder_decoder and not (can_start or "decoder_input_ids" in keys):
        raise ValueError(
            "This model makes its decoder's input from the prompt, and so scores no answer. Pass "
            "the tokenizer's output as X, with the decoder_input_ids that come before an answer."
        )
    answers = choose_answers(words, tokenizer, next_token)
    return answers, batches._replace(pairs=chain([first], pairs))


class TracedNetwork(ModuleReader[ShapeRecorder], nn.Module):
    """A frozen copy of a network, which returns Rows under torch.compile and torch.export too."""

    def __init__(
        self, network: Any, options: Options, readout: Mapping[str, Any], layer: OutputLayer | None
    ) -> None:
        super().__init__()
        _check_is_traceable(network)
        self.module = copy.deepcopy(module_of(network)).eval().requires_grad_(False)
        # These two may hold parts of the original, and the readout has taken their place.
        self.options = options._replace(layer=None, inner_layers=())
        self.columns = options.columns()
        self.rules = tokens.token_rules(self.module, options.position)
        self.readout = dict(readout)
        self.lead = readout.get("answers", {}).get("lead")
        if layer is not None:
            device = placement(self.module)[0]
            weight, bias = heads.from_layer(layer, readout["head"]["shape"])
            self.register_buffer("weight", weight.to(device))
            self.register_buffer("bias", bias.to(device))
        for part in self.module.modules():
            if isinstance(part, nn.DataParallel):
                part.device_ids = []  # It then calls its module, on whichever device that is.
        for name, part in inner.resolve(self.module, readout["inner"]).items():
            part.register_forward_hook(_PoolingHook(name))

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, in which the calibrator was fitted."""
        return super().train(False)

    def forward(self, inputs: Any) -> Rows:
        """Run the network on a tensor, a list of them, or a dict of its arguments."""
        return self._read_padded(inputs, inner.first_tensor(inputs).shape[0])

    def _run(
        self, inputs: Any, vocabulary: VocabularyCut, pooler: inner.Pooler
    ) -> tuple[Any, ShapeRecorder]:
        known = self.readout["head"]
        recorder = ShapeRecorder(vocabulary, None if known is None else tuple(known["shape"]))
        _current.pooler = pooler
        with recorder:
            returned = self._call_module(inputs)
        _current.pooler = None
        return returned, recorder

    def _read_head(
        self, recorder: ShapeRecorder, output: heads.Output, options: Options
    ) -> LinearCall | None:
        known = self.readout["head"]
        if known is None:
            return None
        # The fitted weights include any scale or low-rank update, which is not followed here.
        weight = widen(self.get_buffer("weight"))
        bias = widen(self.get_buffer("bias"))
        vectors = None
        if recorder.inputs and known["number"] < len(recorder.inputs):
            call = LinearCall(recorder.inputs[known["number"]], weight, bias)
            vectors = heads.pick_vectors(call, output, known["position"], self.columns)
        if vectors is None:
            raise ValueError(
                "The network did not run its output layer as the calibrator has it recorded. Pass "
                "input of the kind that fit took, or fit the calibrator again."
            )
        return LinearCall(vectors, weight, bias, cap=known["cap"])


class _PoolingHook:
    """A forward hook that shows its layer to this thread's Pooler. Unlike a closure, it pickles."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, part: nn.Module, args: Any, result: Any) -> None:
        _current.pooler.record(self.name, args, result)


def _check_is_traceable(network: Any) -> None:
    """Refuse a network whose module alone would not compute what it does."""
    users_classes = [
        kind
        for kind in type(network).__mro__
        if kind.__module__.partition(".")[0] not in ("skorch", "skbacon")
    ]
    input_methods = {"infer", "evaluation_step", "get_dataset"}
    if is_skorch(network) and any(input_methods & vars(kind).keys() for kind in users_classes):
        raise TypeError(
            f"A {type(network).__name__} cannot be exported, as it changes its input outside its "
            "module. Move that step into the module."
        )
    if any(each.is_meta for each in module_of(network).parameters()):
        raise TypeError("An offloaded network cannot be exported. Load it onto one device.")
