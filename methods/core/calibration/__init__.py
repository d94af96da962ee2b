"""Correcting a model's distributions on rows that it did not train on."""
