"""Regret: `hindsight` finds the best ordering from full costs, and `live` estimates it."""
