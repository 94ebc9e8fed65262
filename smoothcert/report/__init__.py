"""Figures, tables and HTML, made from results."""
