"""The labels of transformers models, their tokenizers, and their raw texts or images."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from os import PathLike
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from skbacon._core.arrays import Array, is_instance
from skbacon._core.chunks import count_rows, take_rows

# Texts run unpadded, with others of their length. This many batches are grouped at a time.
_GROUPED_BATCHES = 8
# Those that were loaded for models that came without one.
_tokenizers: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def is_pipeline(network: object) -> bool:
    """Whether `network` is a transformers pipeline."""
    return _is_kind(network, "base", "Pipeline")


def is_language_model(network: Any) -> bool:
    """Whether `network` is a transformers model that generates text, or a pipeline of one."""
    model = network.model if is_pipeline(network) else network
    return hasattr(model, "can_generate") and bool(model.can_generate())


def are_prompts(X: Any) -> bool:
    """Whether `X` holds texts or chats, and not their tokens."""
    if isinstance(X, str):
        return True
    if not (isinstance(X, list | tuple) or hasattr(X, "dtype")) or not len(X):
        return False
    first = next(iter(X))
    if isinstance(first, list | tuple | np.ndarray) and len(first):
        return isinstance(first[0], Mapping) and "role" in first[0]
    return isinstance(first, str)


def tokenizer_of(network: Any) -> Any:
    """A language model's ``tokenizer`` attribute, or else the one that was saved with it."""
    if not is_language_model(network):
        raise ValueError(
            "Words in outputs= are for a transformers model or pipeline that generates text. For "
            f"a {type(network).__name__}, give the outputs' numbers."
        )
    if getattr(network, "tokenizer", None) is not None:
        return network.tokenizer
    model = network.model if is_pipeline(network) else network
    if model not in _tokenizers:
        from transformers import AutoTokenizer

        try:
            _tokenizers[model] = AutoTokenizer.from_pretrained(model.name_or_path)
        except (OSError, ValueError) as error:
            raise ValueError(
                "No tokenizer was found where the model was loaded from. Give it one, with "
                "model.tokenizer = tokenizer, or pass a pipeline."
            ) from error
    return _tokenizers[model]


def configured_labels(network: Any) -> Array | None:
    """The labels in a model's ``id2label`` by index, unless they are placeholders or repeat."""
    id2label = getattr(_config(network), "id2label", None)
    if not isinstance(id2label, Mapping):
        return None
    # The keys may be text, in the order "0", "1", "10", "2".
    labels = np.array([id2label[key] for key in sorted(id2label, key=int)])
    are_placeholders = all(re.fullmatch(r"LABEL_\d+", str(label)) for label in labels)
    return None if are_placeholders or len(set(labels)) < len(labels) else labels


def check_is_single_label(network: Any) -> None:
    """Refuse a transformers model whose outputs are sigmoids that may hold at once."""
    config = _config(network)
    activation = getattr(network, "_postprocess_params", {}).get("function_to_apply")
    if activation:
        is_multilabel = activation.name == "SIGMOID"
    else:
        is_multilabel = getattr(config, "problem_type", None) == "multi_label_classification"
    if is_multilabel and config.num_labels > 1:
        raise ValueError(
            "The model is multilabel, by its problem_type or function_to_apply, so a softmax of "
            "its logits means nothing. Use MultilabelCalibrator."
        )


def pipeline_batches(pipeline: Any, X: Any, batch_size: int) -> Iterator[tuple[Any, None]]:
    """Preprocess texts or images as the pipeline would. It may also be a bare language model."""
    if isinstance(X, str | Mapping):
        raise TypeError("X must be a list of texts, images or dicts. For one, pass [X].")
    if _is_kind(pipeline, "text_classification", "TextClassificationPipeline"):
        encode = _encode_texts
        step = _GROUPED_BATCHES * batch_size
    elif _is_kind(pipeline, "image_classification", "ImageClassificationPipeline"):
        encode = _encode_images
        step = batch_size
    elif is_language_model(pipeline) and are_prompts(X):
        encode = _encode_prompts
        step = _GROUPED_BATCHES * batch_size
    else:
        raise TypeError(
            f"A {type(pipeline).__name__} does not classify or continue this input. Pass its "
            "model as the network, and the tokenizer's output as X."
        )
    # The first group is a single batch, so that mistakes that show only after it are refused soon.
    bounds = sorted({0, *range(batch_size, count_rows(X), step), count_rows(X)})
    return ((encode(pipeline, list(take_rows(X, slice(*each)))), None) for each in pairwise(bounds))


def _is_kind(pipeline: Any, module: str, name: str) -> bool:
    return is_instance(pipeline, f"transformers.pipelines.{module}", name)


def _config(network: Any) -> Any:
    return getattr(network.model if is_pipeline(network) else network, "config", None)


def _encode_texts(pipeline: Any, texts: list[Any], /) -> dict[str, Any]:
    from torch.nn.utils.rnn import pad_sequence

    wrong = [text for text in texts if not isinstance(text, str | dict)]
    if wrong:
        raise TypeError(f"A text pipeline takes strings or dicts, but X has {wrong[0]!r:.60}.")
    options = pipeline._preprocess_params
    limit = _max_tokens(pipeline.model)
    rows = []
    for text in texts:
        row = pipeline.preprocess(text, **options)
        if 0 < limit < row["input_ids"].shape[1]:  # The pipeline itself would fail.
            row = pipeline.preprocess(text, **options | {"truncation": True, "max_length": limit})
        rows.append({"attention_mask": row["input_ids"].new_ones(row["input_ids"].shape), **row})
    return {key: pad_sequence([row[key][0] for row in rows], batch_first=True) for key in rows[0]}


def _encode_prompts(network: Any, prompts: list[Any], /) -> dict[str, Any]:
    import torch
    from torch.nn.utils.rnn import pad_sequence

    tokenizer = tokenizer_of(network)
    rows = [torch.tensor(_prompt_ids(tokenizer, prompt)) for prompt in prompts]
    limit = _max_tokens(network.model if is_pipeline(network) else network)
    for row, prompt in zip(rows, prompts, strict=True):
        # Cutting a prompt could drop its question.
        if not len(row) or 0 < limit < len(row):
            raise ValueError(
                f"The prompt {prompt!r:.60} has {len(row):,} tokens, so it is empty or longer "
                "than the model takes. Shorten it, or leave it out."
            )
    return {
        "input_ids": pad_sequence(rows, batch_first=True),
        "attention_mask": pad_sequence([torch.ones_like(row) for row in rows], batch_first=True),
    }


def _prompt_ids(tokenizer: Any, prompt: Any) -> Any:
    """The tokens of a text, or of a chat up to where its answer starts."""
    if isinstance(prompt, str):
        return tokenizer.encode(prompt)
    if not are_prompts([prompt]):
        raise TypeError(f"A prompt is a string or a list of messages, but X has {prompt!r:.60}.")
    is_begun = prompt[-1]["role"] == "assistant"
    text = tokenizer.apply_chat_template(
        list(prompt),
        tokenize=False,
        add_generation_prompt=not is_begun,
        continue_final_message=is_begun,
    )
    return tokenizer.encode(text, add_special_tokens=False)


def _max_tokens(model: Any) -> int:
    """The model's number of positions, which is below 1 if it has no limit."""
    # Models like RoBERTa number the positions from padding_idx + 1.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    n_positions = getattr(model.config.get_text_config(), "max_position_embeddings", 0) or 0
    return n_positions if padding is None else int(n_positions - padding - 1)


def _encode_images(pipeline: Any, images: list[Any], /) -> dict[str, Any]:
    import torch

    sources = (str(image) if isinstance(image, PathLike) else image for image in images)
    rows = [pipeline.preprocess(image, **pipeline._preprocess_params) for image in sources]
    return {key: torch.cat([row[key] for row in rows]) for key in rows[0]}
