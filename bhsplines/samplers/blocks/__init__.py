"""The sampler of one block: linear coefficients and terms that share one predictor.

Its proposals are set up on the host from a quadratic expansion, so a new model compiles only the small
program that weighs a pool of them and accepts or rejects each.
"""
