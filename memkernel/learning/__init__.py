"""The value models, which forecast what a motif or a set of params will gain."""
