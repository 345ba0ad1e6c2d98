"""The labels of transformers models, and raw texts or images for their pipelines."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from skbacon._arrays.operations import Array, is_instance
from skbacon._arrays.rows import count_rows, row_chunks, take_rows

_BASE = "transformers.pipelines.base"


def is_pipeline(network: object) -> bool:
    """Whether `network` is a transformers pipeline."""
    return is_instance(network, _BASE, "Pipeline")


def configured_labels(network: Any) -> Array | None:
    """The labels in a model's ``id2label`` by index, unless they are placeholders or repeat."""
    model = network.model if is_pipeline(network) else network
    id2label = getattr(getattr(model, "config", None), "id2label", None)
    if not isinstance(id2label, Mapping):
        return None
    # The keys may be text, in the order "0", "1", "10", "2".
    labels = np.array([id2label[key] for key in sorted(id2label, key=int)])
    are_placeholders = all(re.fullmatch(r"LABEL_\d+", str(label)) for label in labels)
    return None if are_placeholders or len(set(labels)) < len(labels) else labels


def pipeline_batches(pipeline: Any, X: Any, batch_size: int) -> Iterator[tuple[Any, None]]:
    """Tokenise texts or preprocess images, a batch at a time."""
    if isinstance(X, str):
        raise TypeError("X must be a list of texts or images. For one, pass [X].")
    if _is_kind(pipeline, "text_classification", "TextClassificationPipeline"):
        encode = _encode_texts
        batch_size = 1 if pipeline.tokenizer.pad_token is None else batch_size
    elif _is_kind(pipeline, "image_classification", "ImageClassificationPipeline"):
        encode = _encode_images
    else:
        raise TypeError(
            f"A {type(pipeline).__name__} does not classify texts or images. Pass its model as "
            "the network, and the tokenizer's output as X."
        )
    chunks = row_chunks(count_rows(X), 1, values=batch_size)
    return ((encode(pipeline, list(take_rows(X, rows))), None) for rows in chunks)


def _is_kind(pipeline: Any, module: str, name: str) -> bool:
    return is_instance(pipeline, f"transformers.pipelines.{module}", name)


def _encode_texts(pipeline: Any, texts: list[Any], /) -> dict[str, Any]:
    if all(isinstance(text, Mapping) for text in texts):
        texts = [(text["text"], text["text_pair"]) for text in texts]
    elif wrong := [text for text in texts if not isinstance(text, str)]:
        raise TypeError(f"A text pipeline takes strings, but X has {wrong[0]!r:.60}.")
    tokenizer = pipeline.tokenizer
    n_positions = getattr(pipeline.model.config, "max_position_embeddings", np.inf)
    limit = int(min(tokenizer.model_max_length, n_positions, 2**31 - 1))
    options = {"padding": len(texts) > 1, "truncation": True, "max_length": limit}
    return dict(tokenizer(texts, return_tensors="pt", **options))


def _encode_images(pipeline: Any, images: list[Any], /) -> dict[str, Any]:
    from transformers.image_utils import load_image

    loaded = [image if hasattr(image, "shape") else load_image(_as_text(image)) for image in images]
    return dict(pipeline.image_processor(images=loaded, return_tensors="pt"))


def _as_text(image: Any) -> Any:
    """A path as a string, and an image as it is."""
    return image if hasattr(image, "mode") else str(image)
