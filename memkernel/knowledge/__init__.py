"""The SQL store, distilling motifs from attempts, and the starter motifs."""
