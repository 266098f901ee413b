import numpy as np

from memkernel.identity.ids import digest
from memkernel.retrieval.vectors import shipped
from memkernel.retrieval.vectors.embedding import load_encoder, sentence_transformer


def test_onnx_and_sentence_transformers_give_the_same_vectors():
    texts = ["tile the loop " * 200, "softmax", "", "Größe 行列", "a sum that does not vectorise"]
    ours = load_encoder("all-MiniLM-L6-v2")(texts)
    np.testing.assert_allclose(ours, sentence_transformer("all-MiniLM-L6-v2")(texts), atol=1e-5)


def test_the_shipped_vectors_are_the_models_for_the_starter_motifs():
    texts = shipped.playbook_texts()
    stale = [text for text in texts if digest(shipped.MODEL, text) not in shipped.vectors()]
    assert len(stale) <= 5, "run `python -m memkernel.retrieval.vectors.shipped`"
    sample = [*texts[::20], "not a starter motif"]
    fresh = load_encoder(shipped.MODEL)(sample)
    assert np.allclose(shipped.embed_all(shipped.MODEL, sample), fresh, atol=1e-4)
