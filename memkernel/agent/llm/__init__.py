"""The generator that has a language model write the kernels."""
