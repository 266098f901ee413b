"""Turns short texts into unit vectors."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memkernel.errors import MemkernelError

Vectors = NDArray[np.float32]
Encoder = Callable[[Sequence[str]], Vectors]

# The same weights as sentence-transformers serves, which takes ten seconds to import.
_ONNX_MODELS = "all-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2"
_ONNX_EXPORT = "Xenova/all-MiniLM-L6-v2"
_MAX_TOKENS = 256
_BATCH = 16
_PROBE_SECONDS = 10


@lru_cache(maxsize=2)
def load_encoder(model: str) -> Encoder:
    """Uses the network only if the model is not in the Hugging Face cache."""
    try:
        return _OnnxEncoder(_ONNX_EXPORT) if model in _ONNX_MODELS else sentence_transformer(model)
    except Exception as error:  # The hub, its HTTP client and the runtimes share no base class.
        cause = str(error).strip().partition("\n")[0][:160] or type(error).__name__
        raise MemkernelError(
            f"Cannot load the embedding model {model}: {cause.rstrip('.')}. It is downloaded from "
            "Hugging Face on first use: connect to the network once, copy a filled cache to "
            "HF_HOME, or set MEMKERNEL_EMBEDDING_MODEL to a model's folder. "
            "Nothing recorded is lost."
        ) from error


@lru_cache(maxsize=1024)
def embed(model: str, text: str) -> Vectors:
    vector: Vectors = load_encoder(model)([text])[0]
    return vector


def sentence_transformer(model: str) -> Encoder:
    from huggingface_hub import try_to_load_from_cache

    loaded = None
    if not Path(model).is_dir():
        model = model if "/" in model else f"sentence-transformers/{model}"
        # Offline, the library makes up the pooling of a model whose modules.json it has not got.
        if try_to_load_from_cache(model, "modules.json") is not None:
            with suppress(OSError, TypeError, ValueError):
                loaded = _whole_model(model, local_files_only=True)
        if loaded is None:
            _probe(model, "config.json")
    loaded = loaded or _whole_model(model, local_files_only=False)
    return lambda texts: np.asarray(
        loaded.encode(list(texts), normalize_embeddings=True, show_progress_bar=False), np.float32
    )


def _whole_model(model: str, local_files_only: bool) -> Any:
    from sentence_transformers import SentenceTransformer

    loaded = SentenceTransformer(model, device="cpu", local_files_only=local_files_only)
    # Without its tokeniser's files a model still loads, but reads every word as unknown.
    special = getattr(loaded.tokenizer, "all_special_ids", ())
    if special and len(loaded.tokenizer) <= len(special):
        raise ValueError("it is incomplete, as its tokeniser's files are missing")
    return loaded


class _OnnxEncoder:
    def __init__(self, repository: str) -> None:
        weights, vocabulary = (_fetch(repository, f) for f in ("onnx/model.onnx", "tokenizer.json"))
        import onnxruntime
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_file(vocabulary)
        self._tokenizer.enable_truncation(_MAX_TOKENS)
        self._tokenizer.enable_padding()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # A spinning thread would slow the kernel that is timed next.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])

    def __call__(self, texts: Sequence[str]) -> Vectors:
        order = np.argsort([len(text) for text in texts])  # Like lengths need little padding.
        batches = [order[at : at + _BATCH] for at in range(0, len(order), _BATCH)]
        vectors = np.concatenate([self._encode([texts[i] for i in batch]) for batch in batches])
        return vectors[np.argsort(order)]

    def _encode(self, texts: list[str]) -> Vectors:
        encodings = self._tokenizer.encode_batch(texts)
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        pooled = (self._session.run(None, inputs)[0] * mask[..., None]).sum(axis=1)
        return np.asarray(pooled / np.linalg.norm(pooled, axis=1, keepdims=True), np.float32)


def _fetch(repository: str, name: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(path := try_to_load_from_cache(repository, name), str):
        return path
    _probe(repository, name)
    return hf_hub_download(repository, name)


def _probe(repository: str, name: str) -> None:
    """Fails at once if the hub is out of reach, where a download would retry for minutes."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    get_hf_file_metadata(hf_hub_url(repository, name), timeout=_PROBE_SECONDS)
