"""Seeded sequences of an operator's mistakes, and the promise that must hold after each step."""
