"""Compiled code of tuning."""
