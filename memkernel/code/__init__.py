"""Reading and editing kernel source: parse, tag, diff, rewrite."""
