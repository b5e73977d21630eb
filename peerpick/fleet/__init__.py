"""Sharing what a fleet's members have learned, through Valkey or Redis."""

from peerpick.fleet.member import Fleet

__all__ = ["Fleet"]
