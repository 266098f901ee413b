"""Where a kernel's time goes: compilers' reports, counters, the roofline, the bottleneck."""
