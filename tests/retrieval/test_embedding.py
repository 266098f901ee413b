import numpy as np

from memkernel.retrieval.embedding import load_encoder, sentence_transformer


def test_onnx_and_sentence_transformers_give_the_same_vectors():
    texts = ["tile the loop " * 200, "softmax", "", "Größe 行列", "a sum that does not vectorise"]
    ours = load_encoder("all-MiniLM-L6-v2")(texts)
    np.testing.assert_allclose(ours, sentence_transformer("all-MiniLM-L6-v2")(texts), atol=1e-5)
