"""Readers of users' sample files."""
