"""Liquid, through python-liquid: parsing, filters and rendering, all within limits.

The library bounds nested loops and the size of the output. The rest is bounded here: the values
that filters take and make, the length of ranges, and processor time.
"""
