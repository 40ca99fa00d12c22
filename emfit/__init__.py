"""Fit mixtures and hidden Markov models by expectation-maximisation."""
