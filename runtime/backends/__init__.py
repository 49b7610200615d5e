"""Inference backends. This file imports nothing, so that the doctor can read the engine cache."""
