"""Scores trees with vector instructions, several times faster than the native libraries.

forest.py   both libraries' trees in one form
lanes.py    every split as a test on one byte
tables.py   the trees laid out for the kernel
program.py  the kernel, written in the small language of llvm.py
runner.py   calling it

One compiled kernel serves all models. It is compiled for the processor at hand, and never stored.
"""
