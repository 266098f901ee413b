"""What the loops of a C source do: their bounds, addresses, reductions and dependences."""
