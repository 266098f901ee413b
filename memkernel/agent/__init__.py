"""The optimisation loop and its generators."""
