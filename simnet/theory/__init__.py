"""Regret over growing horizons, beside what the papers prove: `simnet theory`."""
