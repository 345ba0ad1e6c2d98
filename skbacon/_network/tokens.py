"""Find the padding among tokens, and keep it from changing a row's result."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from skbacon._core.arrays import is_instance
from skbacon._core.rows import Rows

# These encoder-decoders make the decoder's input from the encoder's when they are given none.
_OWN_DECODER_INPUT = "bart", "bigbird_pegasus", "fsmt", "led", "mbart", "mvp", "plbart"
# A text hardly ever starts or ends with one word this many times.
_PADDING_RUN = 4


class TokenRules(NamedTuple):
    """What a network needs of its token inputs."""

    pad_id: int | None
    # The side on which padding changes nothing. None leaves the input as it came.
    side: str | None = None
    # A sequence classifier may look for its last token by the padding's id, and not by the mask.
    reads_pad_id: bool = False
    # The arguments that switch the cache of keys and values.
    cache_arguments: tuple[str, ...] = ()
    # Leading padding cannot be told from the start of a text without a mask.
    needs_mask: bool = False
    # The ids that start and end a text. A tokenizer that has no padding token pads with them.
    special_ids: tuple[int, ...] = ()
    # The token from which an encoder-decoder starts its answer.
    decoder_start_id: int | None = None
    takes_mask: bool = False


def token_rules(module: nn.Module, position: str | None) -> TokenRules:
    """Read the rules from the transformers model that `module` is, or holds."""
    parts: list[Any] = list(module.modules())
    pad_id = next((each for each in map(_declared_pad_id, parts) if isinstance(each, int)), None)
    model: Any = next(filter(_is_transformers_model, parts), None)
    if model is None:
        return TokenRules(pad_id)
    config = model.config.get_text_config()
    special_ids = _special_ids(config)
    outer_config: Any = getattr(module, "config", ())
    if outer_config is not model.config:
        # A user's own wrapper may rely on the padding's side, unless position= picks the token.
        return TokenRules(pad_id, None if position is None else "right", special_ids=special_ids)

    parameters = inspect.signature(model.forward).parameters
    is_classifier = any("SequenceClassification" in kind.__name__ for kind in type(model).__mro__)
    if is_classifier:
        own = getattr(config, "pad_token_id", None)
        pad_id = own if own in range(getattr(config, "vocab_size", 0)) else None
    return TokenRules(
        pad_id,
        side="left" if getattr(config, "summary_type", None) == "last" else "right",
        reads_pad_id=is_classifier,
        cache_arguments=tuple(name for name in ("use_cache", "use_mems") if name in parameters),
        needs_mask=pad_id == getattr(config, "bos_token_id", None),
        special_ids=special_ids,
        takes_mask="attention_mask" in parameters,
        decoder_start_id=_decoder_start_id(model),
    )


def added_arguments(inputs: Any, rules: TokenRules) -> dict[str, Any]:
    """Turn the cache off, and have an encoder-decoder score the first token of its answer."""
    added: dict[str, Any] = dict.fromkeys(rules.cache_arguments, False)
    named = inputs if isinstance(inputs, dict) else {"input_ids": inputs}
    has_decoder_input = named.keys() & {"decoder_input_ids", "decoder_inputs_embeds"}
    if rules.decoder_start_id is not None and not has_decoder_input:
        first = next(iter(named.values()))
        shape = (first.shape[0], 1)
        added["decoder_input_ids"] = first.new_full(
            shape, rules.decoder_start_id, dtype=torch.int64
        )
    return added


def check_padding_is_known(inputs: Any, rules: TokenRules) -> None:
    """Refuse rows that look padded, where neither a mask nor the padding's id shows which are."""
    ids: Any = inputs.get("input_ids") if isinstance(inputs, dict) else inputs
    if rules.side is None or token_mask(inputs, None) is not None:
        return
    if not (are_token_ids(ids) and ids.shape[1] > 1):
        return
    ids = ids.cpu()
    is_padded = _starts_with_padding(ids, rules, None if rules.needs_mask else rules.pad_id)
    if is_padded or (rules.pad_id is None and _starts_with_padding(ids.flip(1), rules, None)):
        raise ValueError(
            "Some rows seem padded with a token that the model does not know as padding, so it "
            "would be read as text. Pass the tokenizer's whole output, with its attention_mask."
        )


def _starts_with_padding(ids: Tensor, rules: TokenRules, known_id: int | None) -> bool:
    """Whether some rows start with a run of one token, other than the padding that is known."""
    in_run = (ids == ids[:, :1]).int().cumprod(1).bool()
    for token in ids[:, 0].unique().tolist():
        is_token = ids == token
        lengths = (is_token & in_run).sum(1)
        is_uneven = bool(lengths.min() < lengths.max())
        if token in rules.special_ids:
            # A tokenizer that starts or ends texts with it gives every row exactly one.
            seems_padding = lengths.max() > 1 or (is_uneven and known_id is None)
        else:
            is_only_in_runs = not (is_token & ~in_run).any()
            seems_padding = is_uneven and is_only_in_runs and lengths.max() >= _PADDING_RUN
        if seems_padding and token != known_id:
            return True
    return False


def move_padding(inputs: Any, rules: TokenRules) -> tuple[Any, Tensor | None]:
    """The inputs as the model expects them padded, and the place that each token came from.

    Most models number the positions from the first column, and an encoder's head reads that one.
    """
    named = inputs if isinstance(inputs, dict) else {"input_ids": inputs}
    mask = token_mask(named, None if rules.needs_mask else rules.pad_id)
    if rules.side is None or mask is None or not named.keys() & {"input_ids", "inputs_embeds"}:
        return inputs, None
    # A prompt's image is not laid out by token, nor is a decoder's input.
    keys = [key for key, each in named.items() if each.ndim < 4 and each.shape[:2] == mask.shape]
    shifts = mask.int().argmax(1) if rules.side == "right" else -mask.int().flip(1).argmax(1)
    sources = _rotation(mask, shifts)
    if rules.reads_pad_id and rules.pad_id is not None and "input_ids" in named:
        named = named | {"input_ids": named["input_ids"].masked_fill(~mask, rules.pad_id)}
    named = named | {
        key: _gather(named[key], sources)
        for key in keys
        if not key.startswith(("decoder", "pixel"))
    }
    places = None if "decoder_input_ids" in named else _rotation(mask, -shifts)
    moved = named if isinstance(inputs, dict) else named["input_ids"]
    return moved, places


def hide_moved_padding(inputs: Any, places: Tensor | None, rules: TokenRules) -> Any:
    """Mask the padding that `move_padding` moved, if no mask does. An encoder would attend to it.

    Padding that the user put on the model's own side is left to the model.
    """
    if places is None or not rules.takes_mask or token_mask(inputs, None) is not None:
        return inputs
    named = inputs if isinstance(inputs, dict) else {"input_ids": inputs}
    columns = torch.arange(places.shape[1], device=places.device)
    # The first token has gone to where the moved padding starts, or to where it ends.
    edge = places[:, :1]
    is_kept = (edge == 0) | (columns < edge) if rules.side == "right" else columns >= edge
    return named | {"attention_mask": is_kept.long()}


def append_token(inputs: Any, token: int | None, rules: TokenRules) -> Any:
    """Have the answer begin with `token`. Any padding must be on the right."""
    if token is None:
        return inputs
    named = inputs if isinstance(inputs, dict) else {"input_ids": inputs}
    ids = named["input_ids"]
    if rules.decoder_start_id is not None:
        start = ids.new_full((ids.shape[0], 1), rules.decoder_start_id)
        return named | {"decoder_input_ids": torch.cat([start, torch.full_like(start, token)], 1)}
    mask = token_mask(named, None if rules.needs_mask else rules.pad_id)
    mask = torch.ones_like(ids) if mask is None else mask.long()
    ends = (mask * torch.arange(1, ids.shape[1] + 1, device=ids.device)).amax(1, keepdim=True)
    return {
        "input_ids": nn.functional.pad(ids, (0, 1)).scatter(1, ends, token),
        "attention_mask": nn.functional.pad(mask, (0, 1)).scatter(1, ends, 1),
    }


def restore_padding(rows: Rows, places: Tensor | None) -> Rows:
    """Put each token's row back where that token was before `move_padding`."""
    if places is None or rows.shape != tuple(places.shape):
        return rows

    def restore(values: Tensor) -> Tensor:
        return _gather(values.unflatten(0, places.shape), places).flatten(0, 1)

    return rows.map(restore)._replace(shape=rows.shape)


def unpadded_parts(inputs: dict[str, Tensor], size: int) -> Iterator[tuple[Tensor, Any]]:
    """Yield the numbers and the inputs of up to `size` rows of one length, with no padding."""
    mask = inputs["attention_mask"] != 0
    by_token = [key for key, each in inputs.items() if each.shape[:2] == mask.shape]
    lengths, counts = mask.sum(1).unique(return_counts=True)
    for length in lengths[counts.argsort(descending=True, stable=True)]:
        for rows in (mask.sum(1) == length).nonzero()[:, 0].split(size):
            part = {key: each[rows] for key, each in inputs.items()}
            for key in by_token:
                part[key] = part[key][mask[rows]].unflatten(0, (len(rows), -1))
            yield rows, part


def token_mask(inputs: Any, pad_id: int | None, prefix: str = "") -> Tensor | None:
    """True where a token is not padding, or None if the input does not show it."""
    named = inputs if isinstance(inputs, Mapping) else {"input_ids": inputs}
    mask = named.get(f"{prefix}attention_mask")
    ids = named.get(f"{prefix}input_ids")
    if isinstance(mask, Tensor) and mask.ndim == 2:
        return mask != 0
    if pad_id is not None and not prefix and are_token_ids(ids):
        return torch.as_tensor(ids != pad_id)
    return None


def output_mask(inputs: Any, pad_id: int | None) -> Tensor | None:
    """The mask of the tokens that the head runs on: a decoder's, if there is one."""
    has_decoder = isinstance(inputs, Mapping) and "decoder_input_ids" in inputs
    return token_mask(inputs, pad_id, "decoder_" if has_decoder else "")


def are_token_ids(value: Any) -> bool:
    """Whether `value` is a matrix of integers of the kinds that an embedding takes."""
    return (
        isinstance(value, Tensor) and value.ndim == 2 and value.dtype in (torch.int32, torch.int64)
    )


def at_position(states: Tensor, position: str, mask: Tensor | None) -> Tensor:
    """From states of shape (rows, tokens, width), each row's first or last unpadded token's."""
    if mask is None or states.shape[1] == 1:
        return states[:, -1 if position == "last" else 0]
    if mask.shape[1] != states.shape[1]:
        raise ValueError(
            f"The head ran on {states.shape[1]} tokens, but the input has {mask.shape[1]}, so "
            "position= cannot skip the padding. Pass an attention_mask of the head's tokens."
        )
    steps = torch.arange(1, mask.shape[1] + 1, device=mask.device)
    if position == "first":
        steps = steps.flip(0)
    return at_tokens(states, (mask * steps).argmax(1))


def at_tokens(states: Tensor, tokens: Tensor) -> Tensor:
    """Each row's state at its own token."""
    return _gather(states, tokens[:, None])[:, 0]


def _is_transformers_model(part: nn.Module) -> bool:
    return is_instance(part, "transformers.modeling_utils", "PreTrainedModel")


def _declared_pad_id(part: nn.Module) -> Any:
    config = getattr(part, "config", part)
    return getattr(config, "pad_token_id", getattr(part, "padding_idx", None))


def _special_ids(config: Any) -> tuple[int, ...]:
    """The ids that start and end a text. A chat model may have several of the latter."""
    found: list[Any] = []
    for key in "bos_token_id", "eos_token_id":
        ids = getattr(config, key, None)
        found += ids if isinstance(ids, list) else [ids]
    return tuple(each for each in found if isinstance(each, int))


def _decoder_start_id(model: Any) -> int | None:
    config = model.config
    if not (getattr(config, "is_encoder_decoder", False) and model.can_generate()):
        return None
    if config.model_type in _OWN_DECODER_INPUT:
        return None
    # In the order in which generate looks for it.
    ids = (
        getattr(source, key, None)
        for key in ("decoder_start_token_id", "bos_token_id")
        for source in (model.generation_config, config)
    )
    return next((each for each in ids if isinstance(each, int)), None)


def _rotation(mask: Tensor, shifts: Tensor) -> Tensor:
    """Each row's column numbers, rotated by its shift."""
    width = mask.shape[1]
    places = torch.arange(width, device=mask.device) + shifts[:, None]
    return places + width * ((places < 0).long() - (places >= width).long())


def _gather(values: Tensor, tokens: Tensor) -> Tensor:
    tokens = tokens.to(values.device)  # A device_map may have put the layer elsewhere.
    if values.ndim == 3:
        tokens = tokens[..., None].expand(-1, -1, values.shape[2])
    return values.gather(1, tokens)
