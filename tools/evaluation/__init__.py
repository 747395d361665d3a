"""Scripts that measure the figures in docs/accuracy.md.

Each takes the directory of evaluation sets. Settings are chosen on the development half only.
"""
