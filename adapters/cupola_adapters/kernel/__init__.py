"""Scores and explains trees with vector instructions, many times faster than their libraries.

forest.py                          both libraries' trees in one form
lanes.py                           every split as a test on one byte
rank_tables.py, rank_program.py    turning values into those bytes
tables.py, program.py              scoring
shap_tables.py, shap_program.py    explaining
llvm.py                            the small language in which the programs are written
runner.py                          calling them

One compiled kernel serves all models. It is compiled for the processor at hand, and never stored.
"""
